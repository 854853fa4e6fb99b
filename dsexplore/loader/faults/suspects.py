"""A hang or a death ends its process, so further runs tell whether it follows a row, a drawn file, or neither."""

import dataclasses
import math
from collections.abc import Callable

from dsexplore.base import codes
from dsexplore.loader.faults.blaming import MEND_DRAWN_FILE
from dsexplore.loader.faults.copies import TRIAL_SHARE
from dsexplore.loader.faults.failures import Ending, Failure
from dsexplore.loader.faults.traces import Index

Watched = Callable[..., Ending]  # from the function of a run, its share of the time that is left, and its arguments
REPLAY_SHARE = 0.35  # for samples that may hang, where a setting is the likelier cause
READS = 4  # of one row, which show whether it draws its files


def narrowed(failure: Failure, has_batches: bool, watched: Watched, uncovered: list[str]) -> Failure:
    """It is a row's only if that row, read by itself, does the same, and others do not."""
    from dsexplore.loader.faults import runs

    suspects = failure.suspects or []
    share = TRIAL_SHARE if has_batches else REPLAY_SHARE
    ending = watched(runs.singly, share, indices=suspects + suspects[:1] * READS, with_others=not has_batches)
    finding = failure.finding
    narrow = ending.failure(1)
    if _draws_files(ending, suspects[0]):
        return _of_drawn_file(failure, narrow, watched)
    row = narrow.finding.row if narrow and narrow.finding.code == finding.code else None
    if narrow and row is not None and row in suspects:
        if finding.row is None:
            message = f"{finding.message} Read one at a time, it is sample {row} that does this."
            finding = dataclasses.replace(finding, message=message, fix=narrow.finding.fix)
        if path := narrow.finding.path:
            finding = dataclasses.replace(finding, message=f"{finding.message} It reads {path}.", path=path)
        return Failure(dataclasses.replace(finding, row=row, rows=(row,)), is_explained=True)
    if row is None and ending.outcome.status != "ok":
        uncovered.append("whether that sample alone is the cause")
        return failure
    seen = "That sample comes when it is read by itself." if row is None else "Other samples do the same."
    if narrow and narrow.finding.path:
        seen += f" One of them had {narrow.finding.path} in hand."
    fix = finding.fix if finding.code == codes.LOADER_HANG else "Mend that line."
    return Failure(dataclasses.replace(finding, message=f"{finding.message} {seen}", fix=fix, row=None))


def _draws_files(ending: Ending, index: Index) -> bool:
    """Whether one row ended with different files in hand."""
    reads = {doing.since: path for doing, path in ending.traces.files.received() if doing.index in (index, [index])}
    return len(set(reads.values()) - {""}) > 1


def _of_drawn_file(failure: Failure, again: Failure | None, watched: Watched) -> Failure:
    """Naming each file is slow, so only a further run does it, unless the failure has just come `again`."""
    from dsexplore.loader.faults import runs

    options = {"budgets": [math.inf], "rank": 0, "world_size": 1, "names_files": True}
    again = again or watched(runs.epochs, TRIAL_SHARE, **options).failure(1)
    path = again.finding.path if again and again.finding.code == failure.finding.code else None
    message = f"{failure.finding.message} That sample draws its files at random, so its index is not at fault."
    fix = "Check it again with a larger seconds=, to learn which file it is."
    if path:
        message += f" When this came again, the file in hand was {path}."
        fix = MEND_DRAWN_FILE
    return Failure(
        dataclasses.replace(failure.finding, message=message, fix=fix, row=None, path=path), None, bool(path)
    )
