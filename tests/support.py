"""Helpers that several test files share."""

import io
import json
import os
import subprocess
import sys
import tarfile
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CORPUS = Path(os.environ.get("DSEXPLORE_CORPUS", ROOT.parent / "shared" / "corpus"))
MIB = 2**20
alone = pytest.mark.alone
slow = pytest.mark.slow
stack = pytest.mark.stack
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and fork")


def corpus_entries(*kinds):
    listing = CORPUS / "expected.json"
    entries = json.loads(listing.read_text()) if listing.exists() else []
    return [pytest.param(entry, id=entry["path"]) for entry in entries if not kinds or entry["kind"] in kinds]


def missing_program(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def codes(result):
    return [finding.code for finding in result.findings]


def finding(result, code):
    return next(each for each in result.findings if each.code == code)


def write_tar(path, members, mode="w", **options):
    with tarfile.open(path, mode, **options) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def run_python(code, *arguments, without_dsexplore=False, seconds=240):
    """The output of code that runs in a fresh process."""
    block = "import sys; sys.modules['dsexplore'] = None\n" * without_dsexplore
    command = [sys.executable, "-c", block + textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write_s3cfg(path, options):
    host = options["endpoint_url"].removeprefix("http://")
    keys = f"access_key = {options['key']}\nsecret_key = {options['secret']}"
    path.write_text(f"[default]\n{keys}\nhost_base = {host}\nhost_bucket = {host}\nuse_https = False\n")
    return path
