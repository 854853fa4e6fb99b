"""The memory of building and mapping a dataset of `datasets`."""


def is_builder(job: object) -> bool:
    """A `GeneratorBasedBuilder`, or its class."""
    kind = job if isinstance(job, type) else type(job)
    return any(base.__name__ == "GeneratorBasedBuilder" for base in kind.__mro__)
