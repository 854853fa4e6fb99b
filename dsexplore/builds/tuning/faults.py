"""Explains why a build failed: the row, the column and the user's own line."""

import gc
import inspect
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.errors import one_line
from dsexplore.base.units import listed
from dsexplore.base.usercode import Line, is_user_file, raised_at, root_cause
from dsexplore.builds import Job, is_builder
from dsexplore.builds.tuning import _internals
from dsexplore.measure.patches import Method, Patches
from dsexplore.report.findings import Finding

MOST_CHANNELS = 8  # that torchcodec encodes
# `datasets` and torchcodec raise a plain ImportError and RuntimeError, so only their words tell.
NO_TORCHCODEC = re.compile("install 'torchcodec'|load libtorchcodec")
TORCHCODEC_FIX = (
    "Install FFmpeg and the torchcodec release that goes with your torch. Or do without: store "
    '{"bytes": encoded, "path": None} in a plain column, then call dataset.cast_column(name, Audio(decode=False)).'
)


class Fault(NamedTuple):
    """A finding that is made in the child, and worded where the source of a notebook cell can be read."""

    code: codes.Code
    message: str
    fix: str
    row: int | None
    line: Line | None
    severity: codes.Severity | None = None  # where it is not the usual one of its code

    def finding(self) -> Finding:
        where = f" See {self.line}." if self.line else ""
        message = f"{self.message.rstrip('.')}.{where}"
        return Finding.of(self.code, message, self.fix, severity=self.severity, row=self.row)


class _ChannelsLast(ValueError):
    pass


def _row_name(row: int | None, split: str | None) -> str:
    if row is None:
        return "The job"
    return f"Row {row:,} of the split {split!r}" if split else f"Row {row:,}"


class Witness:
    """Keeps the row that `datasets` is working on."""

    def __init__(self, job: Job) -> None:
        function = _internals.row_generator(job) if is_builder(job) else getattr(job, "func", job)
        self._code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
        self._value: Value = None
        self._features: Mapping[str, object] | None = None
        self.doubts: list[Fault] = []  # about rows that `datasets` takes without a word

    def saw(self, value: Value, features: Mapping[str, object] | None) -> None:
        self._value = value
        self._features = features

    def patch(self, row: Callable[[], int]) -> None:
        import datasets

        def watched(original: Method) -> Method:
            def encode(features: Mapping[str, object], example: object) -> object:
                self.saw(example, features)
                if isinstance(example, Mapping) and example.keys() != features.keys() and not self.doubts:
                    self.doubts.append(self._other_keys(example, features, row()))
                return original(features, example)

            return encode

        def guarded(original: Method) -> Method:
            def encode(audio: object, value: object) -> object:
                shape: tuple[int, ...] = getattr(value.get("array"), "shape", ()) if isinstance(value, Mapping) else ()
                if len(shape) == 2 and shape[0] > max(shape[1], MOST_CHANNELS):
                    raise _ChannelsLast(f"has audio of shape {tuple(shape)}, where Audio takes (channels, samples)")
                return original(audio, value)

            return encode

        Patches().wrap(datasets.Features, "encode_example", watched)
        if int(datasets.__version__.split(".")[0]) >= 4:  # before that, channels came last
            Patches().wrap(datasets.Audio, "encode_example", guarded)

    def _other_keys(self, example: Mapping[str, object], features: Mapping[str, object], row: int) -> Fault:
        parts = []
        if extra := [repr(key) for key in example if key not in features]:
            parts.append(f"has {listed(extra)}, which the features lack and the dataset would lose")
        if absent := [repr(key) for key in features if key not in example]:
            parts.append(f"lacks {listed(absent)}, which would be stored as None")
        message = f"Row {row:,} {', and '.join(parts)}"
        fix = "Use the same names in the rows and in the features."
        return Fault(codes.FEATURE_MISMATCH, message, fix, row, self._source(), "warning")

    def _source(self) -> Line | None:
        """The `yield` at which the user's generator waits, or else the start of their function."""
        waiting = [each for each in gc.get_objects() if inspect.isgenerator(each) and each.gi_frame]
        waiting = [each for each in waiting if is_user_file(each.gi_code.co_filename)]
        for generator in sorted(waiting, key=lambda each: each.gi_code is not self._code):
            while inspect.isgenerator(generator.gi_yieldfrom):
                generator = generator.gi_yieldfrom
            if frame := generator.gi_frame:
                return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        if self._code is None:
            return None
        return Line(self._code.co_filename, self._code.co_firstlineno, self._code.co_name)

    def _column(self) -> str | None:
        from datasets import Dataset, Features

        for name, value in self._value.items():
            feature = (self._features or {}).get(name)
            try:
                Dataset.from_dict({name: [value]}, features=Features({name: feature}) if feature else None)
            except Exception:
                return f"column {name!r}, declared as {str(feature)[:80]}," if feature else f"column {name!r}"
        return None

    def explain(self, error: Exception, row: int | None, split: str | None) -> Fault:
        cause = root_cause(error)
        line = raised_at(error)
        name = _row_name(row, split)
        if isinstance(cause, _ChannelsLast):
            fix = 'Transpose it: {"array": samples.T, "sampling_rate": rate}. stempeg and soundfile put channels last.'
            return Fault(codes.CHANNELS_LAST, f"{name} {cause}", fix, row, self._source())
        if NO_TORCHCODEC.search(f"{error} {error.__cause__} {cause}"):
            message = f"An Audio column needs torchcodec, which does not load here ({one_line(cause)})"
            return Fault(codes.MISSING_TORCHCODEC, message, TORCHCODEC_FIX, row, None)
        if line or self._value is None:
            fix = "Mend that line, or skip such rows." if line and row is not None else "Mend that, then tune again."
            return Fault(codes.JOB_ERROR, f"{name} raised {one_line(cause)}", fix, row, line)
        source = self._source()
        if not isinstance(self._value, Mapping):
            message = f"{name} is a {type(self._value).__name__}, where datasets takes a dict"
            fix = "Yield a dict of columns. Only a builder's _generate_examples yields (key, dict)."
            return Fault(codes.FEATURE_MISMATCH, message, fix, row, source)
        message = f"{name} cannot be stored: {self._column() or 'it'} gave {one_line(cause)}"
        return Fault(codes.FEATURE_MISMATCH, message, "Change the value, or the column's feature.", row, source)
