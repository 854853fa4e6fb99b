"""What keeps a map from finding its result in the cache. Whether it does is taken from `datasets` itself."""

import linecache
import sys
import textwrap

import datasets
import pytest

import dsexplore as dx
from dsexplore.base.units import GIB
from dsexplore.builds.tuning.fingerprints.findings import cache_findings
from dsexplore.builds.tuning.fingerprints.origins import suspects
from dsexplore.builds.tuning.fingerprints.slots import slots
from dsexplore.measure.runner import Outcome
from tests.builds.jobs import SECONDS
from tests.support import codes, finding, linux_only, slow, stack

IMPORTS = "import argparse, dataclasses, datetime, functools, logging, os, random, time, uuid\nimport numpy as np\n"
PREPARER = """
class Preparer:
    def __init__(self, name=None):
        self.scale = 2
        self.run_name = {}
        self.folder = os.path.join("runs", self.run_name)
    def make(self):
        return lambda row: {{"twice": self.scale * row["n"]}}
{}
function = Preparer().make()
"""
DRAWN_NAME = 'f"run-{uuid.uuid4().hex[:8]}"'


@pytest.fixture(autouse=True)
def any_hash_seed(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)


@pytest.fixture
def numbers(tmp_path):
    datasets.Dataset.from_dict({"n": range(8)}).save_to_disk(tmp_path / "numbers")
    return datasets.load_from_disk(tmp_path / "numbers")


@pytest.fixture
def script(tmp_path):
    """Runs code as a script's own, and gives its `function`."""

    def run(code):
        path = tmp_path / "train.py"
        path.write_text(IMPORTS + textwrap.dedent(code))
        linecache.checkcache(str(path))
        variables = {"__name__": "__main__"}
        exec(compile(path.read_text(), str(path), "exec"), variables)
        return variables["function"]

    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(sys.modules["__main__"], "__file__", raising=False)
        yield run


USES = "\nfunction = lambda row: {'x': x}"
HOLDS = "\nheld = Held(); function = lambda row: held"
MADE_ANEW = {
    "self.run_name self.folder": (PREPARER.format(DRAWN_NAME, ""), PREPARER.format('"baseline"', "")),
    "x": ("x = int(time.time())" + USES, "x = 1700000000" + USES),
    "x ": ("x = random.randint(0, 999)" + USES, "random.seed(0)\nx = random.randint(0, 999)" + USES),
    "x  ": ("x = list(set('abc'))" + USES, "x = sorted(list(set('abc')))" + USES),
    "x   ": ("x = {w: i for i, w in enumerate(set('abc'))}" + USES, "x = {w: i for i, w in enumerate('abc')}" + USES),
    "x    ": ("s = set(map(str, range(300)))\nx = [*s]" + USES, "s = set(map(str, range(300)))\nx = s" + USES),
    "x     ": ("def f(s=None): return np.random.default_rng(s)\nx = f()" + USES, "x = np.random.default_rng(1)" + USES),
    "ids": (
        "tags = list(set('abc'))\nids = {t: i for i, t in enumerate(tags)}\nfunction = lambda row: ids",
        "tags = list(set('abc'))\ntags.sort()\nids = {t: i for i, t in enumerate(tags)}\nfunction = lambda row: ids",
    ),
    "x.logs": (
        "x = argparse.Namespace(); x.logs = f'runs/{datetime.datetime.now():%b%d_%H-%M-%S}'" + USES,
        "x = argparse.Namespace(logs='runs/2020-01-02_03-04', log=logging.getLogger())" + USES,
    ),
    "x['id']": ("x = {'id': os.getpid()}" + USES, f"x = {{'id': '{'0' * 8}-0000-4000-8000-{'0' * 12}'}}" + USES),
    "tag": ("def function(row, tag=uuid.uuid1()): pass", "def function(row, tag=1): return uuid.uuid1()"),
    "tag ": (
        "def make():\n    tag = os.urandom(4)\n    return lambda row: tag\nfunction = make()",
        "def make():\n    tag = os.urandom(4)\n    return lambda row: row\nfunction = make()",
    ),
    "held.id": (
        "@dataclasses.dataclass\nclass Held:\n    id: str = dataclasses.field(default_factory=lambda: os.urandom(4).hex())"
        + HOLDS,
        "class Held:\n    def __init__(self, id='a'): self.id = id or os.urandom(4).hex()" + HOLDS,
    ),
    "{…} in function": (
        "def function(row): return row in {'a', 'b'}",
        "def function(row): return row in {1, 2} or row in ('a', 'b')",
    ),
}


@stack
@pytest.mark.parametrize("names", MADE_ANEW)
def test_a_value_that_each_run_makes_anew(script, names):
    def named(code):
        return " ".join(each.slot.name for each in suspects(slots({"function": script(code), "options": {}})))

    faulty, healthy = MADE_ANEW[names]
    assert (named(faulty), named(healthy)) == (names.strip(), "")


@pytest.fixture
def found(numbers, one_runner):
    def find(function, dataset=numbers, **options):
        payload = {"dataset": dataset, "function": function, "options": options}
        runner = one_runner(payload)
        return cache_findings(
            payload, lambda call, **given: runner.run(call, seconds=SECONDS, budget_bytes=8 * GIB, **given)
        )

    return find


@slow
@linux_only
@pytest.mark.parametrize(
    ("code", "begins"),
    [
        (
            "class Held:\n    def __init__(self): self.size = 1\n"
            "    def __setstate__(self, state): vars(self).update(state, pid=os.getpid())\n"
            "held = Held(); function = lambda row: {'x': held.size}",
            "The attribute `held.pid` had another fingerprint in each of two processes",
        ),
        (
            "seen = {}\ndef function(row): return {'x': seen.setdefault(row['n'], 1)}",
            "The global `seen` changes as the function runs",
        ),
        (
            "import h5py\nfile = h5py.File(os.environ['STORE'])\nfunction = lambda row: {'x': len(file)}",
            "The global `file` cannot be hashed",
        ),
        ("labels = {'a', 'b'}\nfunction = lambda row: {'x': len(labels), 'now': time.time()}", None),
    ],
)
def test_what_fresh_processes_show(script, found, code, begins, tmp_path, monkeypatch):
    pytest.importorskip("h5py").File(tmp_path / "a.h5", "w").close()
    monkeypatch.setenv("STORE", str(tmp_path / "a.h5"))
    messages = [each.message for each in found(script(code))]
    assert [message[: len(begins or "")] for message in messages] == ([begins] if begins else [])


@slow
@linux_only
def test_an_attribute_that_is_read_and_maps_that_need_no_fingerprint(script, found):
    function = script(PREPARER.format(DRAWN_NAME, "").replace('self.scale * row["n"]', "self.run_name"))
    (read,) = found(function)
    assert "does not need" not in read.message and "__getstate__" not in read.fix
    assert found(function, new_fingerprint="mine") == found(function, load_from_cache_file=False) == []
    assert [each.severity for each in found(function, datasets.Dataset.from_dict({"n": [1]}))] == ["info"]


def test_a_process_that_does_not_finish_is_no_verdict(script, numbers):
    payload = {"dataset": numbers, "function": script("function = lambda row: row"), "options": {}}
    (only,) = cache_findings(payload, lambda *_, **__: Outcome("timed out", reason="too slow"))
    assert (only.code, only.severity) == ("not-checked", "info")


@slow
@linux_only
@pytest.mark.usefixtures("any_machine", "one_runner")
def test_the_printed_method_lets_a_second_run_find_the_cache(script, numbers):
    def fingerprints(code):
        return {numbers.map(script(code))._fingerprint for _ in range(2)}

    faulty = PREPARER.format(DRAWN_NAME, "")
    unstable = finding(dx.tune_map(numbers, script(faulty), seconds=SECONDS), "unstable-fingerprint")
    assert unstable.message.startswith("The attribute `self.run_name` is made anew in each run (train.py, line 7")
    assert "does not need it" in unstable.message and len(fingerprints(faulty)) == 2
    mended = PREPARER.format(DRAWN_NAME, unstable.fix[unstable.fix.index("\n") :])
    assert len(fingerprints(mended)) == 1 and codes(dx.tune_map(numbers, script(mended), seconds=SECONDS)) == []
