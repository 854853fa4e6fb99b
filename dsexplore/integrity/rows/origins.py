"""A check of a view counts the view's rows. This adds where they lie in its source."""

from dataclasses import replace

from dsexplore.base.units import listed
from dsexplore.data.views.view import View
from dsexplore.report.findings import Finding

SHOWN = 3


def with_origin(finding: Finding, view: View) -> Finding:
    if finding.row is None:
        return finding
    shard, number = view._reader.origin(finding.row)
    is_nameless = finding.path == view.shards[0].path  # a file of media has its own path
    if len(finding.rows) > 1:
        numbers = listed((f"{view.row_numbers[row]:,}" for row in finding.rows), SHOWN)
        sentence = f"Those count in the view. In its source, the rows are {numbers}."
    else:
        where = f", in {shard.path}" if is_nameless and shard.path != finding.path else ""
        sentence = f"That counts in the view. In its source, it is row {number:,}{where}."
    return replace(finding, message=f"{finding.message} {sentence}", path=shard.path if is_nameless else finding.path)
