"""Explains why a build failed: the row, the column and the user's own line."""

import gc
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from dsexplore.base import codes
from dsexplore.base.codes import Severity
from dsexplore.base.errors import one_line
from dsexplore.base.units import listed
from dsexplore.base.usercode import Line, is_user_file, raised_at, root_cause
from dsexplore.measure.patches import Patches
from dsexplore.report.findings import Finding

MOST_CHANNELS = 8  # that torchcodec encodes
TORCHCODEC_FIX = (
    "Install FFmpeg and the torchcodec release that goes with your torch. Or do without: store "
    '{"bytes": encoded, "path": None} in a plain column, then call dataset.cast_column(name, Audio(decode=False)).'
)


class Fault(NamedTuple):
    """A finding that is made in the child, and worded where the source of a notebook cell can be read."""

    code: str
    severity: Severity
    message: str
    fix: str
    row: int | None
    line: Line | None

    def finding(self) -> Finding:
        where = f" See {self.line}." if self.line else ""
        return Finding(self.code, self.severity, self.message.rstrip(".") + "." + where, self.fix, row=self.row)


class _ChannelsLast(ValueError):
    pass


class Witness:
    """Keeps the row that `datasets` is working on."""

    def __init__(self, job: Any) -> None:
        function = getattr(job, "_generate_examples", getattr(job, "func", job))
        self._code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
        self._value: Any = None
        self._features: Any = None
        self.doubts: list[Fault] = []  # about rows that `datasets` takes without a word

    def saw(self, value: Any, features: Any) -> None:
        self._value = value
        self._features = features

    def patch(self, row: Callable[[], int]) -> None:
        import datasets

        def watched(original: Any) -> Any:
            def encode(features: Any, example: Any) -> Any:
                self.saw(example, features)
                if isinstance(example, Mapping) and example.keys() != features.keys() and not self.doubts:
                    self.doubts.append(self._other_keys(example, features, row()))
                return original(features, example)

            return encode

        def guarded(original: Any) -> Any:
            def encode(audio: Any, value: Any) -> Any:
                shape: Any = getattr(value.get("array"), "shape", ()) if isinstance(value, Mapping) else ()
                if len(shape) == 2 and shape[0] > max(shape[1], MOST_CHANNELS):
                    raise _ChannelsLast(f"has audio of shape {tuple(shape)}, where Audio takes (channels, samples)")
                return original(audio, value)

            return encode

        Patches().wrap(datasets.Features, "encode_example", watched)
        if int(datasets.__version__.split(".")[0]) >= 4:  # before that, channels came last
            Patches().wrap(datasets.Audio, "encode_example", guarded)

    def _other_keys(self, example: Mapping[str, Any], features: Any, row: int) -> Fault:
        extra, absent = (
            [repr(key) for key in a if key not in b] for a, b in ((example, features), (features, example))
        )
        parts = [f"has {listed(extra)}, which the features lack and the dataset would lose"] * bool(extra)
        parts += [f"lacks {listed(absent)}, which would be stored as None"] * bool(absent)
        message = f"Row {row:,} {', and '.join(parts)}"
        fix = "Use the same names in the rows and in the features."
        return Fault(codes.FEATURE_MISMATCH, "warning", message, fix, row, self._source())

    def _source(self) -> Line | None:
        """The `yield` at which the user's generator waits, or else the start of their function."""
        waiting = [each for each in gc.get_objects() if inspect.isgenerator(each) and each.gi_frame]
        waiting = [each for each in waiting if is_user_file(each.gi_code.co_filename)]
        for generator in sorted(waiting, key=lambda each: each.gi_code is not self._code):
            while inspect.isgenerator(generator.gi_yieldfrom):
                generator = generator.gi_yieldfrom
            if frame := generator.gi_frame:
                return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        return self._code and Line(self._code.co_filename, self._code.co_firstlineno, self._code.co_name)

    def _column(self) -> str | None:
        from datasets import Dataset, Features

        for name, value in self._value.items():
            feature = (self._features or {}).get(name)
            try:
                Dataset.from_dict({name: [value]}, features=feature and Features({name: feature}))
            except Exception:
                return f"column {name!r}" + (f", declared as {str(feature)[:80]}," if feature else "")
        return None

    def explain(self, error: Exception, row: int | None, split: str | None) -> Fault:
        cause = root_cause(error)
        line = raised_at(error)
        name = "The job" if row is None else f"Row {row:,}" + (f" of the split {split!r}" if split else "")
        if isinstance(cause, _ChannelsLast):
            fix = 'Transpose it: {"array": samples.T, "sampling_rate": rate}. stempeg and soundfile put channels last.'
            return Fault(codes.CHANNELS_LAST, "error", f"{name} {cause}", fix, row, self._source())
        if re.search("install 'torchcodec'|load libtorchcodec", f"{error} {error.__cause__} {cause}"):
            message = f"An Audio column needs torchcodec, which does not load here ({one_line(cause)})"
            return Fault(codes.MISSING_TORCHCODEC, "error", message, TORCHCODEC_FIX, row, None)
        if line or self._value is None:
            fix = "Mend that line, or skip such rows." if line and row is not None else "Mend that, then tune again."
            return Fault(codes.JOB_ERROR, "error", f"{name} raised {one_line(cause)}", fix, row, line)
        source = self._source()
        if not isinstance(self._value, Mapping):
            message = f"{name} is a {type(self._value).__name__}, where datasets takes a dict"
            fix = "Yield a dict of columns. Only a builder's _generate_examples yields (key, dict)."
            return Fault(codes.FEATURE_MISMATCH, "error", message, fix, row, source)
        message = f"{name} cannot be stored: {self._column() or 'it'} gave {one_line(cause)}"
        return Fault(
            codes.FEATURE_MISMATCH, "error", message, "Change the value, or the column's feature.", row, source
        )
