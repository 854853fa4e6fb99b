from typing import Any as _Any

_WRITER_BATCH_SIZE: int | None = None
_BUILD_REQUIRED: tuple[str, ...] = ()  # arguments of the measured call, to pass by name
_NEEDS_INSTANCE: bool = False  # a builder was measured, and its class lacks its config and arguments


def build_dataset(
    job: _Any,
    *,
    writer_batch_size: int | None = _WRITER_BATCH_SIZE,
    _required: tuple[str, ...] = _BUILD_REQUIRED,
    _needs_instance: bool = _NEEDS_INSTANCE,
    **kwargs: _Any,
) -> _Any:
    """Build from a generator function, a builder class or a builder. `kwargs` go to `datasets`, as `features=` does."""
    import copy
    import inspect
    import os

    from datasets import Dataset, DatasetBuilder

    if _needs_instance and not isinstance(job, DatasetBuilder):
        raise TypeError("The measured builder had its own config and arguments. Make it as you did, and pass that.")
    if isinstance(job, DatasetBuilder):
        builder = copy.copy(job)
        builder.info = job.info.copy()  # a build writes its splits and types into this
        split = kwargs.pop("split", None)
        preparing = kwargs
        if cache_dir := preparing.pop("cache_dir", None):
            preparing.setdefault("output_dir", os.path.join(cache_dir, builder._relative_data_dir()))
    elif missing := [name for name in _required if name not in kwargs]:
        raise TypeError(f"The measured call had its own {', '.join(missing)}. Pass that to build_dataset by name.")
    elif inspect.isclass(job):
        split = kwargs.pop("split", None)
        names = ("download_config", "download_mode", "max_shard_size", "num_proc", "output_dir", "verification_mode")
        preparing = {name: kwargs.pop(name) for name in names if name in kwargs}
        builder = job(**kwargs)
    else:
        return Dataset.from_generator(job, writer_batch_size=writer_batch_size, **kwargs)
    if writer_batch_size:
        builder._writer_batch_size = writer_batch_size  # its own __init__ may not pass it on
    builder.download_and_prepare(**preparing)
    return builder.as_dataset(split=split)
