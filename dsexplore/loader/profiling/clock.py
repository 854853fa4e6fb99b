"""The seconds of each function and of each step, as another thread sees them.

pyinstrument's hook can make Python's calls four times as slow, and leaves C as it is. A clock slows neither, but
cannot see which C function is at work, so it only sets the weight of what pyinstrument finds.
"""

import sys
import traceback
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import takewhile
from types import CodeType, FrameType

from dsexplore.loader.profiling import decoders, stacks
from dsexplore.loader.profiling.places import Place, Places
from dsexplore.loader.profiling.stacks import Function
from dsexplore.loader.profiling.walkthrough import Walkthrough

SWITCH_SECONDS = 0.0001  # with Python's own interval, the thread would look only where a library lets go of the lock
Stack = list[tuple[FrameType, int]]  # frames with their lines, outermost first


def stack_below(thread: int, outer: CodeType) -> Stack:
    """What that function has called in this thread now. Empty if it is not running."""
    stack = list(traceback.walk_stack(sys._current_frames()[thread]))
    inner = list(takewhile(lambda each: each[0].f_code is not outer, stack))
    return inner[::-1] if len(inner) < len(stack) else []


@dataclass
class Clock:
    """Adds up the stacks of one loader."""

    places: Places
    seen: Walkthrough
    functions: dict[Function, float] = field(default_factory=lambda: defaultdict(float))
    steps: dict[Place, float] = field(default_factory=lambda: defaultdict(float))
    decoding_seconds: float = 0.0

    def note(self, stack: Stack, seconds: float) -> None:
        place = self.places.of_stack(stack)
        if any(decoders.is_decoder(frame) for frame, _ in stack):
            self.decoding_seconds += seconds
            place = self.seen.put_off.get(place, place)
        self.steps[place] += seconds
        self.seen.order.note_alone(place)
        self.functions[stacks.owner(stacks.calls_of_frames(stack)).function] += seconds
