"""How much of the sound that is decoded is used.

The size of a sample does not tell: a spectrogram of a whole clip is small too. So this watches the user's lines for a
slice of the clip, after which nothing as large as the clip is made, passed on or returned.
"""

import ast
import functools
import math
from collections import defaultdict
from contextlib import suppress
from types import CodeType, FrameType

from dsexplore.base.aliases import Value
from dsexplore.base.usercode import Line
from dsexplore.loader.profiling.decoders import Clip
from dsexplore.loader.profiling.places import statements
from dsexplore.loader.profiling.shapes import is_array, leaves

WHOLE_SHARE = 1 / 8  # of a clip's values, that it still has when it is mixed down, resampled or made a spectrogram
# These can be worked out a second time without any effect.
PLAIN_CALLS = ("int", "len", "round", "min", "max", "size", "mean", "squeeze", "from_numpy", "tensor", "asarray")


def _is_plain(node: ast.AST) -> bool:
    """Whether it only looks at variables."""
    for each in ast.walk(node):
        if isinstance(each, ast.Call) and ast.unparse(each.func).rpartition(".")[2] not in PLAIN_CALLS:
            return False
        if isinstance(each, ast.NamedExpr | ast.Yield | ast.Await):
            return False
    return True


@functools.cache
def _slices(file: str, number: int) -> list[tuple[CodeType, CodeType]]:
    """For each slice that starts on this line, the code for what is cut and for the piece."""
    statement = statements(file).get(number)
    found = []
    for node in ast.walk(statement) if statement else ():
        if isinstance(node, ast.Subscript) and node.lineno == number and isinstance(node.ctx, ast.Load):
            parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            if any(isinstance(part, ast.Slice) and (part.lower or part.upper) for part in parts) and _is_plain(node):
                found.append((_compiled(node.value), _compiled(node)))
    return found


def _compiled(node: ast.expr) -> CodeType:
    return compile(ast.Expression(node), "<slice>", "eval")


class Cuts:
    """Call `close` after each sample."""

    def __init__(self) -> None:
        self.clips: list[Clip] = []
        self.used_seconds = 0.0
        self.line: Line | None = None  # of a slice that counted
        self._open: list[Clip] = []
        self._shares = defaultdict[int, float](float)  # by the id of what was cut
        self._latest: Line | None = None

    def add(self, clip: Clip) -> None:
        if self._shares:
            self.close()
        self._open.append(clip)

    def _is_whole(self, value: Value) -> bool:
        return is_array(value) and math.prod(value.shape) >= max(1, WHOLE_SHARE * self._open[-1].values)

    def before_line(self, frame: FrameType) -> None:
        if not self._open:
            return
        line = Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        for whole_code, piece_code in _slices(line.file, line.number):
            with suppress(Exception):  # as for a name that the line itself sets first
                whole = eval(whole_code, frame.f_globals, frame.f_locals)
                if self._is_whole(whole):
                    piece = eval(piece_code, frame.f_globals, frame.f_locals)
                    self._shares[id(whole)] += math.prod(piece.shape) / math.prod(whole.shape)
                    self._latest = line

    def see(self, value: Value) -> None:
        """A value that a line has made, passed on or returned."""
        if self._shares and any(map(self._is_whole, leaves(value))):
            self._shares.clear()

    def close(self) -> None:
        share = min(1, max(self._shares.values(), default=1))
        if share < 1:
            self.line = self._latest
        self.used_seconds += share * sum(clip.seconds for clip in self._open)
        self.clips += self._open
        self._open = []
        self._shares.clear()
