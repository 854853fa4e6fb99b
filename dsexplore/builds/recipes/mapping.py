from typing import Any as _Any

_WRITER_BATCH_SIZE: int | None = 1000
_NUM_PROC: int | None = None
_BATCH_SIZE: int | None = 1000  # counts only with batched=True
_MAP_OPTIONS: dict[str, object] = {}  # the other arguments of the measured call
_MAP_REQUIRED: tuple[str, ...] = ()  # those that are not written down here, to pass by name


def map_dataset(
    dataset: _Any,
    function: object,
    *,
    writer_batch_size: int | None = _WRITER_BATCH_SIZE,
    num_proc: int | None = _NUM_PROC,
    batch_size: int | None = _BATCH_SIZE,
    _options: dict[str, object] = _MAP_OPTIONS,
    _required: tuple[str, ...] = _MAP_REQUIRED,
    **kwargs: object,
) -> _Any:
    """The tuned `dataset.map(function)`. `kwargs` are any of its arguments."""
    if missing := [name for name in _required if name not in kwargs]:
        message = f"The measured call had its own {', '.join(missing)}. Pass that to map_dataset by name."
        if "cache_file_name" in missing or "new_fingerprint" in missing:
            message += " Give each dataset and function a name of its own: a name that was used gives the old rows."
        raise TypeError(message)
    options = {**_options, **kwargs}
    return dataset.map(
        function, writer_batch_size=writer_batch_size, num_proc=num_proc, batch_size=batch_size, **options
    )
