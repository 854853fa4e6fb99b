"""Words a fault: which samples or files it follows, what sets them apart, and what to do."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.codes import Code
from dsexplore.base.units import counted, listed
from dsexplore.base.usercode import Line
from dsexplore.loader.faults.traces import Blame, Culprit, Doing, Fault, Index
from dsexplore.report.findings import Finding

CODES = {"collate": codes.COLLATE_ERROR, "values": codes.NON_FINITE, "step": codes.STEP_ERROR}
SUBJECTS = {"collate": "The collator", "step": "The step"}
RAISED = "It raised "
SHOWN_FILES = 3
SHOWN_ROWS = 8  # in a printed edit; the export has more
GUARD = "Guard that step, as by adding a small number to a divisor or to what a logarithm is taken of."
DROP_LAST = "Pass drop_last=True to the DataLoader, or have your batch sampler leave short batches out."
MEND_DRAWN_FILE = "Mend that file, or take it off the list that the dataset draws from."
COPY_FIRST = "Copy what the dataset has stored before changing it, as with dict(row) or .clone()."


class Blamed(NamedTuple):
    finding: Finding
    blame: Blame


class _Case(NamedTuple):
    fault: Fault
    culprit: Culprit


def code_of(fault: Fault) -> Code:
    return CODES.get(fault.doing.stage, codes.SAMPLE_ERROR)


def stop(text: str) -> str:
    return text.rstrip(". ") + "."


def at(line: Line | None) -> str:
    return f" At {line}." if line else ""


def single(index: Index) -> Index:
    return index[0] if isinstance(index, list) and len(index) == 1 else index


def _happened(fault: Fault) -> str:
    """A step's own words tell an exception from a loss."""
    return f"{'' if fault.doing.stage == 'step' else RAISED}{stop(fault.error)}{at(fault.line)}"


def _origin(culprit: Culprit) -> str:
    if culprit.origin is None:
        return ""
    name, line = culprit.origin
    place = ", ".join(filter(None, [name and f"in {name}", line and f"at {line}"]))
    odd = f" There, {culprit.oddity.text}." if culprit.oddity.text else ""
    return f" It first shows {place}.{odd}"


def with_origin(finding: Finding, culprit: Culprit) -> Finding:
    """Of a stream, whose second pass may have met another of its bad items first."""
    key = f" That was in the sample with the key {culprit.key}." if culprit.key else ""
    is_guarded = GUARD in finding.fix or not culprit.oddity.text
    return dataclasses.replace(
        finding,
        message=f"{finding.message}{_origin(culprit)}{key}",
        fix=finding.fix if is_guarded else f"{GUARD} {finding.fix}",
        key=finding.key or culprit.key or None,
    )


@dataclass(frozen=True)
class Wording:
    """`name` is the user's for the loader."""

    is_stream: bool
    workers: int
    name: str

    def row(self, doing: Doing) -> int | None:
        """With several workers, a position in one worker's stream is no row of the dataset."""
        index = single(doing.index)
        is_row = isinstance(index, int) and doing.stage != "loop" and not self._is_dealt(doing)
        return index if is_row else None

    def _is_dealt(self, doing: Doing) -> bool:
        return self.is_stream and self.workers > 1 and doing.worker is not None

    def what(self, doing: Doing) -> str:
        index = single(doing.index)
        noun = "item" if self.is_stream else "sample"
        whose = f" of worker {doing.worker}" if self._is_dealt(doing) else ""
        if index is None:
            return f"a batch{whose}"
        if isinstance(index, list):
            return f"the {noun}s {listed(map(repr, index))}{whose}"
        return f"{noun} {index!r}{whose}"

    def mend(self, rows: list[int]) -> str:
        if self.is_stream:
            return "Mend or skip that item; with webdataset, handler=wds.warn_and_continue skips one that raises."
        if not rows:
            return "Mend that sample, or leave it out of the dataset."
        dataset = f"{self.name}.dataset"
        look = f"Look at {dataset}[{rows[0]}], and mend it"
        if len(rows) > SHOWN_ROWS:
            return f"{look} and the others in the finding's `.rows`, or leave them out."
        is_kept = f"i != {rows[0]}" if len(rows) == 1 else f"i not in {tuple(rows)}"
        subset = f"torch.utils.data.Subset({dataset}, [i for i in range(len({dataset})) if {is_kept}])"
        return f"{look}, or give the loader the other rows: `{subset}`."

    def findings(self, faults: list[Fault]) -> Iterator[Blamed]:
        """One for each way in which batches failed. The words after an exception's name differ from row to row."""
        groups = defaultdict[tuple[Code, str, Blame], list[Fault]](list)
        for fault in faults:
            groups[code_of(fault), fault.error.partition(":")[0], fault.blame].append(fault)
        for (code, error, blame), group in groups.items():
            if blame != "rows":
                yield Blamed(self._of_no_row(group[0]), blame)
            elif (code, error, "many") not in groups:
                yield from self._of_culprits([_Case(fault, each) for fault in group for each in fault.culprits])

    def _of_culprits(self, cases: list[_Case]) -> Iterator[Blamed]:
        """Where most come and go with the random numbers, the rest were only unlucky several times over."""
        drawn = [case for case in cases if not case.culprit.follows]
        if 2 * len(drawn) >= len(cases):
            yield Blamed(self._of_draws(cases), "draws")
            return
        yield Blamed(self._of_rows([case for case in cases if case.culprit.follows]), "rows")
        if drawn:
            yield Blamed(self._of_draws(drawn), "draws")

    def _lead(self, case: _Case, what: str) -> str:
        fault, culprit = case
        if fault.doing.stage == "values":
            return f"{fault.error}, because of {what}.{_origin(culprit)}"
        if fault.doing.stage not in SUBJECTS:
            return f"The dataset fails on {what} with {stop(fault.error)}{at(fault.line)}"
        odd = f": {culprit.oddity.text}" if culprit.oddity.text else ""
        return f"{SUBJECTS[fault.doing.stage]} fails on {what}{odd}. {_happened(fault)}"

    def _of_rows(self, cases: list[_Case]) -> Finding:
        by_name = {self._named(case): case for case in reversed(cases)}
        rows = sorted({row for case in cases if (row := self.row(_doing(case))) is not None})
        name, case = min(by_name.items(), key=lambda item: (not item[1].culprit.oddity.text, len(item[0]), item[0]))
        fault, culprit = case
        message = self._lead(case, name)
        if culprit.files:
            message += f" It reads {listed(culprit.files[-SHOWN_FILES:])}."
        row = self.row(_doing(case))
        if others := [other for other in by_name if other != name]:
            shown = [str(other) for other in rows if other != row] or others
            message += f" The same happens with {len(others):,} more: {listed(shown)}."
        fix = f"{self._edit(case)} {self.mend(rows)}".lstrip()
        path = culprit.files[-1] if culprit.files else None
        return Finding.of(code_of(fault), message, fix, row=row, rows=tuple(rows), key=culprit.key or None, path=path)

    def _named(self, case: _Case) -> str:
        return f"the sample with the key {case.culprit.key}" if case.culprit.key else self.what(_doing(case))

    def _edit(self, case: _Case) -> str:
        return GUARD if case.culprit.origin and case.culprit.oddity.text else case.culprit.oddity.fix

    def _of_draws(self, cases: list[_Case]) -> Finding:
        """A sample may mix several files, so those are named that the most failures had."""
        counts = Counter(file for case in cases for file in reversed(case.culprit.files))
        is_exact = code_of(cases[0].fault) == codes.SAMPLE_ERROR  # each failure names the one file in hand
        most = max(counts.values(), default=0)
        files = [file for file, count in counts.most_common() if is_exact or 2 * count > most]
        case = next((case for case in cases if case.culprit.files), cases[0])
        message = self._lead(case, "a random draw")
        message += (
            f" That came up {counted(len(cases), 'time')}, and follows no index: the same one works at other draws."
        )
        if not files:
            return Finding.of(code_of(case.fault), message, self._edit(case) or "Mend what the dataset draws.")
        message += f" The sample had {listed(files, SHOWN_FILES)} open."
        fix = f"{self._edit(case)} {MEND_DRAWN_FILE}".lstrip()
        return Finding.of(code_of(case.fault), message, fix, path=files[0])

    def _of_no_row(self, fault: Fault) -> Finding:
        code = code_of(fault)
        stage = fault.doing.stage
        if fault.blame == "reread":
            return self._of_reread(fault)
        if stage == "values":
            return self._of_many_values(fault)
        if stage not in SUBJECTS:
            return self._of_reading(fault)
        subject = SUBJECTS[stage]
        if fault.blame == "size":
            size = counted(len(fault.doing.index), "sample")
            message = f"{subject} fails on a batch of {size}, and takes the same ones in a full batch."
            return Finding.of(code, f"{message} {_happened(fault)}", DROP_LAST)
        seen = {
            "many": f"fails as the samples differ: {fault.oddity.text or 'no two go together'}",
            "all": "fails on every sample that was tried",
            "history": "fails, and then also on a batch that it had taken before, so its state and no row is at fault",
            "unknown": f"fails on {self.what(fault.doing)}, and no one sample was found to cause that",
        }[fault.blame]
        fix = "Return tensors, arrays, numbers or text from the dataset, or mend the collate_fn."
        if stage == "step":
            fix = _step_fix(fault)
        return Finding.of(
            code, f"{subject} {seen}. {_happened(fault)}", (fault.blame == "many" and fault.oddity.fix) or fix
        )

    def _of_reread(self, fault: Fault) -> Finding:
        """Workers that start anew for each epoch read each row once, and do not meet this."""
        what = self.what(fault.doing._replace(index=fault.culprits[0].index))
        happened = stop(fault.error) if fault.doing.stage == "values" else _happened(fault)
        message = f"No row is at fault: {what} works at first, and fails when it is read again. {happened}"
        message += " A second epoch meets that without workers, or where they persist."
        code = codes.DEPENDS_ON_SETTING if self.workers and fault.is_passed else code_of(fault)
        return Finding.of(code, message, COPY_FIRST)

    def _of_many_values(self, fault: Fault) -> Finding:
        if fault.blame == "all":
            return Finding.of(codes.NON_FINITE, f"{fault.error}, and no sample has: the collator makes it.", GUARD)
        if not fault.culprits:
            return Finding.of(codes.NON_FINITE, f"{fault.error}, with {self.what(fault.doing)}.", GUARD)
        case = _Case(fault, fault.culprits[0])
        message = self._lead(case, f"many samples, such as {self._named(case)}")
        return Finding.of(codes.NON_FINITE, message, f"{GUARD} Fill in values that are missing from the files.")

    def _of_reading(self, fault: Fault) -> Finding:
        """In a stream, nothing can be read again."""
        what = self.what(fault.doing)
        row = self.row(fault.doing)
        fix = self.mend([] if row is None else [row])
        if fault.blame in ("all", "history"):
            later = (
                "every sample after a while, also on those that it had given before,"
                if fault.culprits
                else "a batch that it reads at a second try"
            )
            what = "every sample that was tried" if fault.blame == "all" else later
            row = None
            fix = "Mend that line." if fault.line else "Mend the dataset."
        message = f"The dataset fails on {what} with {stop(fault.error)}{at(fault.line)}"
        if fault.files:
            message += f" It had {listed(fault.files, SHOWN_FILES)} open."
        return Finding.of(codes.SAMPLE_ERROR, message, fix, row=row, path=next(iter(fault.files), None))


def _step_fix(fault: Fault) -> str:
    if fault.blame != "history":
        return "Mend the step."
    if fault.error.startswith(RAISED):
        return "Look at what it keeps from one batch to the next, such as a scheduler or a state that needs .detach()."
    return "Lower the learning rate, or clip the gradients."


def _doing(case: _Case) -> Doing:
    return case.fault.doing._replace(index=case.culprit.index)
