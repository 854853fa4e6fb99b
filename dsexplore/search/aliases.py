"""Names that a trial's child needs too, apart from the modules that are slow to import."""

from collections.abc import Callable
from typing import Any, TypeAlias

Payload: TypeAlias = dict[str, Any]  # the user's objects, which travel as arguments and never as code
ChildFunction: TypeAlias = Callable[..., object]  # called in a child as `function(payload, **arguments)`
