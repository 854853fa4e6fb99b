"""In a child process: runs the user's step on a copy of their model, and narrows a failure to its samples."""

import time
from collections.abc import Mapping

import torch
from torch.optim import optimizer as optimizers

from dsexplore.base.aliases import Batch, Loader, Sample, TrainingStep, Value
from dsexplore.base.errors import one_line
from dsexplore.base.usercode import raised_at
from dsexplore.loader.copying import twin
from dsexplore.loader.faults.blaming import RAISED
from dsexplore.loader.faults.narrowing import Made, Narrower, attempt
from dsexplore.loader.faults.oddities import non_finite
from dsexplore.loader.faults.runs import loader_of, work_here
from dsexplore.loader.faults.traces import Epoch, Run, Traces
from dsexplore.loader.faults.watch import Watch
from dsexplore.loader.probes import start_epoch
from dsexplore.loader.structure import is_stream, torch_loader
from dsexplore.search.aliases import Payload


class _NotFinite(Exception):
    """Ends a step before it spoils the weights, after which every batch would fail."""


def _require_finite(value: Value, what: str) -> None:
    if found := non_finite(value):
        raise _NotFinite(f"{what} {next(iter(found.values()))}")


class _BadGradients(_NotFinite):
    """They may have added up over several batches."""


class _Guard:
    """A step need not return its loss, and a finite loss may have gradients that are not.

    Those count only at an update, as a step may mend them or skip it. `is_tainted` says that they are there already,
    and while it `is_strict` that counts too.
    """

    def __init__(self) -> None:
        self.is_tainted = False
        self.is_strict = False
        backward = torch.Tensor.backward

        def backward_if_finite(loss: torch.Tensor, *arguments: object, **options: object) -> None:
            _require_finite(loss, "Its loss is")
            weights = _weights_of(loss)
            backward(loss, *arguments, **options)
            self.is_tainted = bool(non_finite(_largest_gradients(weights)))
            if self.is_strict:
                self._require_gradients(weights)

        torch.Tensor.backward = backward_if_finite
        optimizers.register_optimizer_step_pre_hook(self._before_update)

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if not hasattr(optimizer, "found_inf"):  # a GradScaler lets gradients overflow, and skips that update
            self._require_gradients([each for group in optimizer.param_groups for each in group["params"]])

    def _require_gradients(self, weights: list[torch.Tensor]) -> None:
        if found := non_finite(_largest_gradients(weights)):
            for weight in weights:
                weight.grad = None
            self.is_tainted = False
            raise _BadGradients(f"Its gradients have {next(iter(found.values()))}")


def _weights_of(loss: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that its backward pass gives a gradient."""
    pending = [loss.grad_fn]
    nodes = set()
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [each for each, _ in node.next_functions]
    return [node.variable for node in nodes if hasattr(node, "variable")]


def _largest_gradients(weights: list[torch.Tensor]) -> list[float]:
    return [float(each.grad.abs().max()) for each in weights if _is_dense(each.grad)]


def _is_dense(gradient: torch.Tensor | None) -> bool:
    return gradient is not None and not gradient.is_sparse and gradient.numel() > 0


def _loss_in(result: Value) -> Value:
    """Other figures, such as the accuracy of an absent class, may well be NaN."""
    if isinstance(result, Mapping):
        return result.get("loss")
    if isinstance(result, tuple | list):
        return result[0] if result else None
    return getattr(result, "loss", result)


class _Stepper:
    """The loader works in this process, so that the samples of each batch are at hand."""

    def __init__(self, loader: Loader, step: TrainingStep, watch: Watch) -> None:
        self._loader = loader
        self._step = step
        self._watch = watch
        self._guard = _Guard()
        self._tainter: Made | None = None  # the batch since which the gradients have not been finite
        work_here(loader)
        dataset = getattr(torch_loader(loader), "dataset", None)
        self._reporter = watch.install(dataset, None)
        self._narrower = Narrower(self._reporter, None if is_stream(loader) else dataset, set())

    def _take(self, batch: Batch) -> None:
        self._reporter.post("step")
        _require_finite(_loss_in(self._step(batch)), "Its loss is")

    def _take_samples(self, samples: list[Sample]) -> None:
        """Through the loader, whose wrappers may move or change a batch."""
        with self._watch.giving(samples):
            batch = next(iter(twin(self._loader)))
        self._take(batch)

    def _works(self, samples: list[Sample]) -> bool:
        return attempt(self._take_samples, samples) is None

    def passes(self, batch: Batch, number: int) -> bool:
        """Whether the run can go on after this batch."""
        made = self._watch.made.get(number)
        error = attempt(self._take, batch)
        if error is None:
            self._tainter = (self._tainter or made) if self._guard.is_tainted else None
            if not self._guard.is_tainted:
                self._narrower.note_healthy(made.samples if made else [])
            return True
        self._guard.is_strict = isinstance(error, _BadGradients)
        if self._guard.is_strict:
            made = self._tainter or made
            self._tainter = None
        goes_on = self._narrowed(made, error)
        self._guard.is_strict = False
        return goes_on

    def _narrowed(self, made: Made | None, error: Exception) -> bool:
        text = str(error) if isinstance(error, _NotFinite) else RAISED + one_line(error)
        if made is None or self._works(made.samples):  # the loader has dealt the samples out anew, or it was chance
            self._narrower.report(self._reporter.doing._replace(stage="step"), text, raised_at(error))
            return False
        return self._narrower.mend(made, "step", text, raised_at(error), self._works) is not None


def stepped(payload: Payload, traces: Traces, deadline: float, budget_seconds: float) -> Run:
    """As much of an epoch as the time allows. `count` is that of the batches which the step got through."""
    loader = loader_of(payload)
    start_epoch(loader, 0)
    stepper = _Stepper(loader, payload["step"], Watch(traces, deadline, probes=False, keeps=True))
    epoch = Epoch()
    run = Run([epoch])
    end = time.monotonic() + budget_seconds
    for batch in loader:
        if not stepper.passes(batch, epoch.count):
            return run
        epoch.count += 1
        if epoch.count.bit_count() == 1:  # so that a run which is stopped has said about how far it came
            traces.progress.send(run)
        if time.monotonic() > end:
            return run
    epoch.whole = True
    return run
