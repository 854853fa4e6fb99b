"""What the user is told of a folder: the files that are no rows, and what another library reads differently."""

from collections.abc import Collection, Iterable, Sequence

from dsexplore.base import codes
from dsexplore.base.units import counted, listed
from dsexplore.data.formats.folder import Root
from dsexplore.data.splits import Division
from dsexplore.report.findings import Finding


def left_out(root: Root, paths: Sequence[str], kept: Iterable[str], count: int | None = None) -> list[Finding]:
    """A path that ends in a slash stands for the files of that folder. `count` is the number of files in all."""
    if not paths:
        return []
    used = {path.partition("/")[0] for path in kept}
    tops = (top if (top := path.partition("/")[0]) not in used else path.rstrip("/") for path in sorted(paths))
    names = [name for name in dict.fromkeys(tops) if name]
    amount = counted(len(paths) if count is None else count, "file")
    message = f"Left out of {root.path}, as no split takes them: {amount} ({listed(names, 3)})."
    fix = f"Open or check them by name, as in dx.open({root.join(names[0])!r})."
    return [Finding(codes.LEFT_OUT, "warning", message, fix, root.path)]


def of_division(root: Root, division: Division) -> list[Finding]:
    """Its doubts about the splits."""
    return [
        Finding(codes.AMBIGUOUS_SPLIT, "warning", f"In {root.path}, {problem}", fix, root.path)
        for problem, fix in division.doubts
    ]


def remark(root: Root, text: str | None) -> list[Finding]:
    """A difference between libraries that harms no split. A check adds it to what it says it has covered."""
    return [Finding(codes.LIBRARIES_DIFFER, "info", f"{root.path}: {text}", "", root.path)] if text else []


def of_links(root: Root, linked: Collection[str]) -> list[Finding]:
    """`linked` are the folders with rows that are reached through a link."""
    if not linked:
        return []
    return remark(root, f"Links to folders are followed, as in torchvision. `datasets` passes over {min(linked)}.")
