import os as _os
from typing import Any as _Any


def _intact_splits(settings: dict[str, _Any], load: _Any) -> _Any:
    """What `load` makes of each split's shards. Data of several splits always comes as a dict."""
    print(settings["left_out"])
    splits = {}
    for split, names in settings["shards"].items():
        shards = [
            {"path": _os.path.join(settings["folder"], name), **settings["extras"].get(name, {})} for name in names
        ]
        if shards:
            splits[split] = load(shards)
    return splits if len(settings["shards"]) > 1 else splits.popitem()[1]
