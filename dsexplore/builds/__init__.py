"""The memory of building and mapping a dataset of `datasets`."""

from typing import Any, TypeAlias

Job: TypeAlias = Any  # a generator function, a `GeneratorBasedBuilder` or its class, or the function of a map


def is_builder(job: object) -> bool:
    """A `GeneratorBasedBuilder`, or its class."""
    kind = job if isinstance(job, type) else type(job)
    return any(base.__name__ == "GeneratorBasedBuilder" for base in kind.__mro__)
