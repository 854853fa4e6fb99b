"""What the user is told of a folder: the files that are no rows, and what another library reads differently."""

from collections.abc import Collection, Iterable, Sequence

from dsexplore.base import codes
from dsexplore.base.units import counted, listed
from dsexplore.data.formats.folder import Root
from dsexplore.data.splits import Division, top_folder
from dsexplore.report.findings import Finding


def left_out(root: Root, paths: Sequence[str], kept: Iterable[str], count: int | None = None) -> list[Finding]:
    """A path that ends in a slash stands for the files of that folder. `count` is the number of files in all."""
    if not paths:
        return []
    used = set(map(top_folder, kept))
    # A folder of which nothing is kept stands for all that it holds.
    shown = (path.rstrip("/") if top_folder(path) in used else top_folder(path) for path in sorted(paths))
    names = [name for name in dict.fromkeys(shown) if name]
    amount = counted(len(paths) if count is None else count, "file")
    message = f"Left out of {root.path}, as no split takes them: {amount} ({listed(names, 3)})."
    fix = f"Open or check them by name, as in dx.open({root.join(names[0])!r})."
    return [Finding.of(codes.LEFT_OUT, message, fix, path=root.path)]


def of_division(root: Root, division: Division) -> list[Finding]:
    """Its doubts about the splits."""
    return [
        Finding.of(codes.AMBIGUOUS_SPLIT, f"In {root.path}, {doubt.problem}", doubt.fix, path=root.path)
        for doubt in division.doubts
    ]


def remark(root: Root, text: str | None) -> list[Finding]:
    """A difference between libraries that harms no split. A check adds it to what it says it has covered."""
    return [Finding.of(codes.LIBRARIES_DIFFER, f"{root.path}: {text}", "", path=root.path)] if text else []


def of_links(root: Root, linked: Collection[str]) -> list[Finding]:
    """`linked` are the folders with rows that are reached through a link."""
    if not linked:
        return []
    return remark(root, f"Links to folders are followed, as in torchvision. `datasets` passes over {min(linked)}.")
