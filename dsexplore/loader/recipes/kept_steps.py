import io as _io
import os as _os
import pathlib as _pathlib
import re as _re
from typing import Any as _Any

import numpy as _np
import torch as _torch
from PIL import Image as _Image


def _last_steps(compose: _Any, count: int) -> _Any:
    """A Compose of albumentations without its first steps, and with the same random generators."""
    rest = object.__new__(type(compose))
    vars(rest).update(vars(compose), transforms=compose.transforms[count:])
    return rest


def _unloaded(feature: _Any, value: _Any) -> _Any:
    """The picture or the decoder that `datasets` gives, with no pixel decoded before it is needed."""
    if value is None or (value["bytes"] is None and not _os.path.isfile(value["path"])):
        return value and feature.decode_example(value)
    data = value["bytes"] or _pathlib.Path(value["path"]).read_bytes()
    if type(feature).__name__ == "Audio":
        opened = feature.decode_example(value)
    else:
        opened = _Image.open(_io.BytesIO(data))
        has_no_tags = opened.format == "PNG" and not _re.search(rb"eXIf|type exif|adobe\.xmp", data)
        is_upright = has_no_tags or opened.getexif().get(0x0112, 1) == 1
        if not is_upright or feature.mode not in (None, opened.mode):
            return feature.decode_example(value)
    if not isinstance(opened, dict):
        opened._origin = [repr(feature), data]
    return opened


def _unloaded_rows(dataset: _Any, indices: _Any) -> dict[str, _Any]:
    """The batch that `datasets` hands to a transform."""
    batch = dataset._getitem(indices, format_type="arrow", format_kwargs={}).to_pydict()
    for name, values in batch.items():
        feature = dataset.features[name]
        if type(feature).__name__ in ("Image", "Audio") and feature.decode:
            batch[name] = [_unloaded(feature, value) for value in values]
        else:
            batch[name] = dataset.features.decode_column(values, name)
    return batch


def _numbers(indices: _Any) -> _Any:
    return _np.fromiter(indices, _np.int64, len(indices))


def _rows_of(rows: _Any, numbers: _Any) -> _Any:
    """`rows[number]` for each number, as collating would stack them."""
    if numbers.ndim != 1 or not str(numbers.dtype).endswith("int64"):
        raise TypeError("these are not numbers of rows")
    if isinstance(rows, _torch.Tensor):
        return rows[_torch.as_tensor(numbers)].contiguous()
    if isinstance(rows, _np.ndarray):
        return _np.ascontiguousarray(rows[numbers])
    return _np.array([rows[number] for number in numbers.tolist()]).astype(_np.int64, casting="no")


def _row_by_row(dataset: _Any, indices: _Any) -> _Any:
    return _torch.utils.data.default_collate([dataset[index] for index in indices])
