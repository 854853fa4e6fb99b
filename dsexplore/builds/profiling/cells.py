"""The call that tunes a build or a map which a profile has seen, in the user's own names."""

from collections.abc import Mapping
from dataclasses import dataclass

from dsexplore.base.aliases import Dataset
from dsexplore.base.units import format_bytes, parse_bytes
from dsexplore.base.usercode import name_of
from dsexplore.builds.profiling._internals import generates_examples, running_builder

SHORT_REPR = 60  # a longer argument is not spelled out in a cell


@dataclass(frozen=True)
class TuneCall:
    """`arguments` are as the user would type them. `setting` is the job's argument that sets the size of its batch."""

    function: str
    arguments: tuple[str, ...]
    setting: str = "writer_batch_size"

    def cell(self, limit_bytes: int | None = None) -> str:
        arguments = list(self.arguments)
        if limit_bytes:
            rounded = format_bytes(limit_bytes)
            is_within = parse_bytes(rounded, "limit") <= limit_bytes
            arguments.append(f'memory_limit="{rounded}"' if is_within else f"memory_limit={limit_bytes}")
        return f"{self.function}({', '.join(arguments)})"


def map_call(dataset: Dataset, function: object, options: Mapping[str, object]) -> TuneCall:
    """For `dataset.map(function, **options)`."""
    arguments = (name_of(dataset, "dataset"), _function_name(function), *_keywords(options))
    return TuneCall("dx.tune_map", arguments, "batch_size" if options.get("batched") else "writer_batch_size")


def build_call() -> TuneCall | None:
    """For the build that is running, if one is."""
    if (builder := running_builder()) is None:
        return None
    if generator := getattr(builder.config, "generator", None):
        options = {name: getattr(builder.config, name) for name in ("features", "gen_kwargs")}
        given = {name: value for name, value in options.items() if value}
        return TuneCall("dx.tune", (_function_name(generator), *_keywords(given)))
    if generates_examples(builder) and not type(builder).__module__.startswith("datasets."):
        return TuneCall("dx.tune", (name_of(builder, type(builder).__name__),))
    return None


def _function_name(function: object) -> str:
    name = getattr(function, "__name__", "")
    return name_of(function, name if name.isidentifier() else "function")


def _keywords(options: Mapping[str, object]) -> list[str]:
    return [f"{name}={_argument(name, value)}" for name, value in options.items() if name != "desc"]


def _argument(name: str, value: object) -> str:
    if isinstance(value, str):
        return repr(value)
    if isinstance(value, list) and name.endswith("columns") and len(repr(value)) <= SHORT_REPR:
        return name_of(value, repr(value))
    return _without_text(value)


def _without_text(value: object) -> str:
    """Text inside a dict may be a credential."""
    if isinstance(value, bool | int | None):
        return repr(value)
    if variable := name_of(value, ""):
        return variable
    if type(value) is dict:
        return "{" + ", ".join(f"{key!r}: {_without_text(item)}" for key, item in value.items()) + "}"
    return "..."
