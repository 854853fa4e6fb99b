"""Joins a rewritten sample with the export of a loader."""

import zlib

from dsexplore.loader.cheaper.survey import Survey
from dsexplore.report.exports.pruning import prune_switches
from dsexplore.report.exports.rendering import render

LINES = "kept_lines"
SPARE_RESULTS = 1.25  # times as many results as foreseen, that the store's table has room for


def rendered_with(survey: Survey, loader_recipe: str, rows: int, disk_budget: int | None) -> dict[str, str]:
    """The recipes of an export by their names, where `loader_recipe` is the text of the plain loader's."""
    plain = {"loader": loader_recipe.replace("def make_loader(", "def _plain_loader(")}
    imports = render(LINES, {}).partition("def _rewritten")[0]
    if survey.indexing:
        return {LINES: imports + survey.indexing, **plain, "indexing_loader": render("indexing_loader", {})}
    assert survey.rewrite and survey.forecast
    measured = {
        "name": f"{zlib.crc32(survey.rewrite.text.encode()):08x}",
        "results_per_row": round(max(1, SPARE_RESULTS * sum(each.keys for each in survey.forecast.results) / rows), 1),
        "plain_pictures": survey.rewrite.needs_file_pictures,
        "whole_batches": survey.rewrite.is_batch,
    }
    keeping = render("keeping_loader", {"disk_budget": disk_budget, "measured": measured})
    store = prune_switches(render("kept_store", {}), {"origins": "_unloaded_rows(" in survey.rewrite.text})
    return {LINES: imports + survey.rewrite.text, "kept_store": store, **plain, "keeping_loader": keeping}
