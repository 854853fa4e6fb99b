"""Writes a result as JSON or as a page, and reads either back."""

import json
import os
from pathlib import Path

from dsexplore.base.errors import DamagedFileError, OptionError, SourceError, one_line
from dsexplore.base.unicode import writable
from dsexplore.base.units import listed
from dsexplore.base.writing import write_whole
from dsexplore.report.markup import render_html
from dsexplore.report.results import Result
from dsexplore.report.saving.catalogue import TYPES
from dsexplore.report.saving.documents import VERSION, Document, without_secrets
from dsexplore.report.saving.rebuilding import MisfitError, UnknownTypeError, rebuild
from dsexplore.report.saving.upgrading import upgraded

JSON = ".json"
PAGES = (".html", ".htm")
# A page holds its document between these, where a browser neither shows nor runs it.
OPENING = '<template id="dsexplore-result">'
CLOSING = "</template>"
FIRST_KEY = '{"version":'  # without white space, every document starts so
START_BYTES = 256  # enough to see that
MISFITS = (ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
FIX = "Copy it again, or save the result again."


class _NoResultError(SourceError):
    """A file is something else than a saved result."""


def save(result: Result, path: str | os.PathLike[str]) -> Path:
    """The file appears whole or not at all."""
    target = _local(path)
    if target.suffix.lower() not in (JSON, *PAGES):
        raise OptionError(f"{target} does not say in which form to save. End its name with .json or .html.")
    if type(result).__name__ not in TYPES:
        raise OptionError(f"A {type(result).__name__} could not be loaded again, so it is not saved. Use to_dict().")
    text = (
        page_of(result, target.name)
        if target.suffix.lower() in PAGES
        else json.dumps(result.to_dict(), indent=1) + "\n"
    )
    write_whole(target, text, make_folder=True)
    return target


def shown_from(result: Result, file: str) -> Result:
    """For a reader outside Python, whose next steps then start by loading this file."""
    vars(result)["_shown_from"] = file
    return result


def page_of(result: Result, file: str) -> str:
    """One HTML file that needs no other. It shows the result as loaded, and so nothing that the document hides."""
    document = result.to_dict()
    shown = shown_from(rebuild(upgraded(document)), file)
    embedded = json.dumps(document).replace("<", "\\u003c").replace("&", "\\u0026")
    code = shown.to_code() if hasattr(shown, "to_code") else ""
    has_code = any(line and not line.startswith("#") for line in code.splitlines())
    page = render_html(
        "saved.html",
        title=shown.verdict,
        body=shown._html(standalone=True),
        code=code if has_code else "",
        document=OPENING + embedded + CLOSING,
    )
    return str(writable(page))


def load(path: str | os.PathLike[str]) -> Result:
    """A result that `save` wrote, or that `to_dict()` gave. It runs nothing from the file, and needs no torch.

    The files in a folder, such as those of a job's nodes, are merged into one result.

    >>> dx.load("profile.json").verdict
    """
    source = _local(path)
    return _load_folder(source) if source.is_dir() else _load_file(source)


def _local(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"A {type(path).__name__} is no path. Give the name of a .json or .html file.")
    if "://" in str(path):
        raise OptionError(f"{path} is a URL, and results are kept in local files. Copy the file with your own tool.")
    return Path(path).expanduser()


def _load_folder(folder: Path) -> Result:
    """A page beside JSON files is a view of them, so pages count only where there is nothing else."""
    files = sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))
    parts = _results_among(files, (JSON,)) or _results_among(files, PAGES)
    if not parts:
        raise SourceError(f"{folder} holds no saved result. Give the file, or the folder that has it.")
    results = list(parts.values())
    try:
        if len({type(result) for result in results}) > 1:
            raise OptionError("They are of different kinds.")
        return type(results[0]).merged(results)
    except OptionError as error:
        raise SourceError(f"{folder} holds several results: {listed(parts)}. {error} Load one file.") from None


def _results_among(files: list[Path], suffixes: tuple[str, ...]) -> dict[str, Result]:
    results = {}
    for file in files:
        if file.suffix.lower() in suffixes:
            try:
                results[file.name] = _load_file(file)
            except _NoResultError:  # such as the job's config.json
                continue
    return results


def _load_file(file: Path) -> Result:
    document = _document_in(file)
    version = document["version"]
    if type(version) is not int or version < 1:
        raise DamagedFileError(str(file), "is damaged: its version is no whole number above zero", FIX)
    if version > VERSION:
        raise _newer(file, f"has version {version} of the format, and this dsexplore reads up to version {VERSION}")
    try:
        document = without_secrets(document)
        result = rebuild(upgraded(document))
        # What is wrong inside a table shows only as it is used, and that should be now.
        str(result)
        result._table()
    except UnknownTypeError as error:
        raise _newer(file, f"holds a result of type {str(error)[:60]!r}, which this dsexplore does not know") from None
    except MISFITS as error:
        problem = str(error) if isinstance(error, MisfitError) else f"it cannot be shown ({one_line(error)})"
        raise DamagedFileError(str(file), f"is damaged: {problem}", FIX) from error
    vars(result)["_document"] = document
    return result


def _newer(file: Path, problem: str) -> SourceError:
    return SourceError(f"{file} {problem}. A newer release wrote it, so upgrade dsexplore.")


def _document_in(file: Path) -> Document:
    text = _text_of(file)
    is_page = text.lstrip().startswith("<")
    is_ours = OPENING in text or "dsexplore-version" in text if is_page else _starts_as_ours(text)
    if is_page:
        text = text.rpartition(OPENING)[2].partition(CLOSING)[0]
    try:
        document = json.loads(text)
    except (RecursionError, ValueError) as error:
        if is_ours:
            raise DamagedFileError(str(file), f"is damaged or cut short ({one_line(error)})", FIX) from None
        document = None
    has_keys = isinstance(document, dict) and {"version", "kind"} <= set(document)
    if not has_keys or not {"verdict", "findings"} & set(document):
        raise _NoResultError(f"{file} is no saved result. Give a file that result.save() wrote; dx.open opens data.")
    return dict(document)


def _starts_as_ours(text: str) -> bool:
    """Also where it was cut before the end of its first key, or has only the zeros that a crash leaves."""
    start = "".join(text[:START_BYTES].split()).rstrip("\0")
    return FIRST_KEY.startswith(start[: len(FIRST_KEY)])


def _text_of(file: Path) -> str:
    """Of a file that is no JSON object and no page, only the start is read: it may be a dataset."""
    try:
        with file.open("rb") as stream:
            content = stream.read(START_BYTES)
            if content.removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b"{", b"<")):
                content += stream.read()
    except OSError as error:
        raise SourceError(f"{file} cannot be read: {error.strerror}. Give the path of a saved result.") from None
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode(errors="replace").replace("\ufffd", "\0")  # which JSON refuses wherever it stands
