"""Where a batch is made: says which samples a failure follows, and gives the batch without them, so a run goes on."""

import copy
import functools
import itertools
import os
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from dsexplore.base.aliases import Dataset, Sample
from dsexplore.base.errors import one_line
from dsexplore.base.usercode import Line, raised_at
from dsexplore.loader.faults import spoilers
from dsexplore.loader.faults.oddities import Oddity, described, non_finite, set_apart, variety
from dsexplore.loader.faults.spoilers import Works
from dsexplore.loader.faults.traces import Blame, Culprit, Doing, Fault, Index, Reporter, Stage
from dsexplore.loader.faults.tracing import Trace, files_at
from dsexplore.loader.fetching import reads_batches
from dsexplore.loader.profiling.places import Places
from dsexplore.measure import gate
from dsexplore.measure.randomness import RandomGenerator, State, set_state, state_of

VOTES = 3  # further samples that say what is usual
DRAWS = 5  # a row is at fault only if it fails so many times more, each with other random numbers
COMPARED_SAMPLES = 32
TRACED_FAULTS = 20  # in one process and epoch; following a sample is slow, and a list of rows needs none of it
KNOWN_ROWS = 50_000  # that a process remembers as having worked; more would look like a leak
_serials = itertools.count()


class Made(NamedTuple):
    """The samples of a batch, and the state of each generator before the first was made."""

    indices: list[Index]
    samples: list[Sample]
    states: list[tuple[RandomGenerator, State]]

    @classmethod
    def begin(cls, indices: list[Index], generators: Mapping[str, RandomGenerator]) -> "Made":
        return cls(indices, [], [(generator, state_of(generator)) for generator in generators.values()])

    def rewind(self) -> None:
        for generator, state in self.states:
            set_state(generator, state)


def attempt(function: Callable[[Sample], Sample], argument: Sample) -> Sample | Exception:
    """Its result, or what it raised."""
    try:
        return gate.through(function, argument)
    except gate.Stopped:
        raise
    except Exception as error:
        return error


def fresh(samples: list[Sample]) -> list[Sample]:
    """Collators often pop keys, which would spoil the samples for a second try."""
    return [copy.copy(each) if isinstance(each, dict | UserDict) else each for each in samples]


class Narrower:
    """`dataset` is None where its samples cannot be made again, as in a stream.

    `worked` has the rows that have been in a good batch in this process, also in earlier epochs.
    """

    def __init__(self, reporter: Reporter, dataset: Dataset | None, worked: set[int]) -> None:
        self.healthy: list[Sample] = []
        self._worked = worked
        self._reporter = reporter
        self._dataset = dataset
        self._faults = 0
        self._spoils_rows = False
        self._gives_samples = True  # and no batch that it has put together itself

    def note_healthy(self, samples: list[Sample]) -> None:
        if len(samples) > len(self.healthy):
            self.healthy = samples

    def note_worked(self, indices: list[Index]) -> None:
        if self._dataset is not None and len(self._worked) < KNOWN_ROWS:
            self._worked.update(index for index in indices if type(index) is int)

    def _has_worked(self, index: Index) -> bool:
        return type(index) is int and index in self._worked

    def report(self, doing: Doing, error: str, line: Line | None, files: list[str] | None = None) -> Fault:
        """At once, as the time may end before more is known. Sent again, it replaces this."""
        fault = Fault(doing, error, line, (os.getpid(), next(_serials)), files=tuple(files or ()))
        self._reporter.traces.faults.send(fault)
        self._faults += 1
        return fault

    def _read(self, index: Index) -> Sample:
        assert self._dataset is not None
        self._reporter.post("sample", index)
        if isinstance(index, list) or not reads_batches(self._dataset):
            return self._dataset[index]
        samples = self._dataset.__getitems__([index])
        self._gives_samples = type(samples) is list
        return samples[0] if self._gives_samples else samples

    @functools.cached_property
    def _votes(self) -> dict[int, Sample]:
        """Samples from all over the dataset, or what each raised."""
        if self._dataset is None or not hasattr(self._dataset, "__len__"):
            return {}
        rows = [len(self._dataset) * at // (VOTES + 1) for at in range(1, VOTES + 1)]
        return {row: attempt(self._read, row) for row in rows}

    @property
    def _others(self) -> list[Sample]:
        return [sample for sample in self._votes.values() if not isinstance(sample, Exception)]

    def read_again(self, made: Made, doing: Doing, error: Exception) -> list[Sample] | None:
        """For a batch in which the dataset raised: its samples, with others in place of those that raise."""
        fault = self.report(doing, one_line(error), raised_at(error), files_at(error))
        if self._dataset is None or isinstance(made.indices[0], list):
            return None
        made.rewind()
        samples = [attempt(self._read, index) for index in made.indices]
        failed = {at: sample for at, sample in enumerate(samples) if isinstance(sample, Exception)}
        good = self.healthy or [sample for at, sample in enumerate(samples) if at not in failed] or self._others
        culprits = [
            Culprit(made.indices[at], self._always_raises(made.indices[at]), tuple(files_at(raised)))
            for at, raised in failed.items()
        ]
        spoiled = [each for each in culprits if each.follows and (self._spoils_rows or self._has_worked(each.index))]
        blame: Blame = "rows"
        if spoiled and not isinstance(error, OSError):
            self._spoils_rows = True  # also those that were read here, to narrow this
            blame = "reread"
        elif not good:
            blame = "all"
        elif not failed or (len(samples) - 1 in failed and self._is_worn_out()):
            blame = "history"
        is_passed = blame in ("rows", "reread") and bool(good) and self._gives_samples
        self._reporter.traces.faults.send(
            fault._replace(blame=blame, culprits=tuple(spoiled or culprits), is_passed=is_passed)
        )
        if not is_passed:
            return None
        return [good[at % len(good)] if at in failed else sample for at, sample in enumerate(samples)]

    def _always_raises(self, index: Index) -> bool:
        return all(isinstance(attempt(self._read, index), Exception) for _ in range(DRAWS))

    def _is_worn_out(self) -> bool:
        """Whether rows that have worked now raise too, as when no descriptor is left or a connection is lost."""
        return bool(self._worked) and all(map(self._always_raises, itertools.islice(self._worked, VOTES)))

    def mend(self, made: Made, stage: Stage, error: str, line: Line | None, works: Works) -> list[Sample] | None:
        """For samples of which `works` is not true: a batch of which it is."""
        doing = self._reporter.doing._replace(stage=stage, index=made.indices)
        fault = self.report(doing, error, line)
        if self.healthy:
            found = spoilers.among_healthy(made.samples, self.healthy, works)
        else:
            found = spoilers.among_strangers(made.samples, self._others, works)
        usual = [sample for at, sample in enumerate(made.samples) if at not in found.places]
        usual = [*found.healthy, *usual] if self.healthy else list(found.healthy)
        healthy = self.healthy or found.mended or []
        culprits = [self._culprit(made, at, usual, healthy, works) for at in found.places]
        if stage == "values":
            culprits = [each for culprit in culprits for each in self._rows_of(culprit)]
        fault = fault._replace(blame=found.blame, culprits=tuple(culprits), is_passed=found.mended is not None)
        if spoiled := self._spoiled(made, fault, works):
            fault = fault._replace(blame="reread", culprits=(Culprit(spoiled[0], follows=True),))
        self._reporter.traces.faults.send(self._of_all(fault, made, fault.blame))
        return found.mended

    def _rows_of(self, culprit: Culprit) -> list[Culprit]:
        """Where the dataset reads a whole batch at once: those of its rows that are not finite by themselves."""
        if self._dataset is None or not isinstance(culprit.index, list) or not culprit.follows:
            return [culprit]
        rows = [row for row in culprit.index if non_finite(attempt(self._read, [row]), enters_objects=False)]
        if not 0 < len(rows) < len(culprit.index):
            return [culprit]
        return [culprit._replace(index=row) for row in rows]

    def _spoiled(self, made: Made, fault: Fault, works: Works) -> list[Index]:
        """The rows that have worked, and now fail even among their like."""
        suspects = made.indices if fault.blame == "all" else [each.index for each in fault.culprits if each.follows]
        return [
            index
            for index, sample in zip(made.indices, made.samples, strict=False)
            if self._has_worked(index) and index in suspects and not works([sample] * len(made.samples))
        ]

    def _of_all(self, fault: Fault, made: Made, blame: Blame) -> Fault:
        """What can be said where no few samples are at fault."""
        if blame in ("rows", "size", "reread"):
            return fault
        if fault.doing.stage != "values":
            return fault._replace(oddity=variety([described(sample) for sample in made.samples[:COMPARED_SAMPLES]]))
        places = [at for at, sample in enumerate(made.samples) if non_finite(sample)]
        examples = [self._traced(Culprit(made.indices[at], True), made, at) for at in places[:1]]
        blame = "rows" if len(places) == 1 and self._dataset is None else "many" if places else "all"
        return fault._replace(blame=blame, culprits=tuple(examples), is_passed=True)

    def _culprit(self, made: Made, at: int, usual: list[Sample], healthy: list[Sample], works: Works) -> Culprit:
        sample = made.samples[at]
        index = made.indices[at]

        def fails_again() -> bool:
            again = attempt(self._read, index)
            return isinstance(again, Exception) or not works(spoilers.filled([again], healthy))

        follows = self._dataset is None or all(fails_again() for _ in range(DRAWS))
        key = str(sample.get("__key__", "")) if isinstance(sample, Mapping) else ""
        culprit = Culprit(index, follows, key=key)
        if self._faults > TRACED_FAULTS:
            return culprit
        others = [described(each) for each in usual[:COMPARED_SAMPLES]]
        oddity = Oddity() if non_finite(sample) else set_apart(described(sample), others)
        return self._traced(culprit._replace(oddity=oddity), made, at)

    def _follow(self, index: Index) -> tuple[Trace, Sample]:
        trace = Trace(Places(self._dataset, None))
        return trace, attempt(trace.follow, functools.partial(self._read, index))

    def _traced(self, culprit: Culprit, made: Made, at: int) -> Culprit:
        """With its files and the step at fault, from making it again with the same random numbers."""
        if self._dataset is None:
            return culprit
        made.rewind()
        for index in made.indices[:at]:
            attempt(self._read, index)
        trace, again = self._follow(made.indices[at])
        # By their text, as NaN is not equal to itself.
        if repr(described(again)) != repr(described(made.samples[at])):
            return culprit
        culprit = culprit._replace(files=tuple(trace.files))
        if trace.origin is None or not non_finite(again):
            return culprit
        traces = [] if isinstance(culprit.index, list) else [self._follow(row)[0] for row in self._votes]
        usual = [given for each in traces if not each.origin for given in each.usual[trace.origin][:1]]
        return culprit._replace(origin=trace.origin, oddity=set_apart(trace.given, usual))
