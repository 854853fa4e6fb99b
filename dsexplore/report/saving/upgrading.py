"""Brings a document of an earlier release into the layout of today. What it said stays as it was."""

import copy

from dsexplore.report.saving.documents import FORMS, Document, inside

# An empty table once lost its columns.
COLUMNS = {
    "LoaderProfile": {
        "batches": "batch wait_seconds step_seconds batch_bytes memory_bytes main_bytes worker_bytes shared_bytes "
        "mapped_bytes"
    },
    "MemoryProfile": {"batches": "source seconds rows batch_bytes took_seconds memory_bytes"},
    "H5Profile": {
        "reads": "file key selection line at_seconds seconds requested_bytes first_row last_row rows",
        "sites": "file key selection line reads seconds requested_bytes fetched_bytes place",
    },
}


def upgraded(document: Document) -> Document:
    """A change that renames or reshapes a saved field adds its step here."""
    if "type" not in document:
        document = _with_type(document)
    return document


def _with_type(document: Document) -> Document:
    """At first `to_dict()` named only the kind, and had no forms."""
    document = copy.deepcopy(document)
    name = _type_of(document)
    forms: dict[str, Document] = {}
    for table, columns in COLUMNS.get(name, {}).items():
        if document[table] == []:
            forms[inside("", table)] = {"columns": dict.fromkeys(columns.split(), "float")}
    if document["kind"] == "tuning":
        forms |= _forms_of_trials(document)
    if name == "H5Profile":
        _describe_sites(document)
    return {**document, "type": name, FORMS: forms}


def _type_of(document: Document) -> str:
    kind = document["kind"]
    if kind == "report":
        return "TrainerReport" if "stages" in document else "Report"
    if kind != "tuning":
        profiles = {"loader-profile": "LoaderProfile", "memory-profile": "MemoryProfile", "h5-profile": "H5Profile"}
        return profiles.get(kind, str(kind))
    settings = document["baseline"]["settings"]
    if "layouts" in document:
        return "H5Tuning"
    if "lever" in document:
        return "BuildTuning"
    if "prefetch_factor" not in settings:
        return "Tuning"
    return "ShardTuning" if "shuffle_buffer" in settings else "LoaderTuning"


def _forms_of_trials(document: Document) -> dict[str, Document]:
    """Which of the runs are the baseline and the best, and which of their figures were not measured."""
    runs = document["runs"]
    trials = {inside("/runs", at): run for at, run in enumerate(runs)}
    forms: dict[str, Document] = {}
    for role in ("baseline", "best"):
        trials[f"/{role}"] = document[role]
        if document[role] in runs:
            forms[f"/{role}"] = {"same_as": inside("/runs", runs.index(document[role]))}
    for place, trial in trials.items():
        if trial["extras"].get("measured_bytes", 0) is None:
            forms[f"{place}/extras/measured_bytes"] = {"float": "nan"}
    return forms


def _describe_sites(document: Document) -> None:
    """How an array is stored was not saved. The rows that were read stand in for its shape."""
    ends: dict[tuple[str, str], int] = {}
    for read in document["reads"]:
        array = (read["file"], read["key"])
        ends[array] = max(ends.get(array, 1), read["last_row"] + 1)
    for site in document["sites"]:
        site.setdefault("place", site["line"].partition(":")[0])
        site.setdefault("shape", [ends.get((site["file"], site["key"]), 1)])
        site.setdefault("chunks", [])
        site.setdefault("compression", "")
