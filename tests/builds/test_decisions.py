"""What the tuners of builds and maps decide, on figures that are given."""

import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pytest

from dsexplore.base.units import GIB
from dsexplore.builds.tuning import map_search
from dsexplore.builds.tuning.forecast import Forecast
from dsexplore.builds.tuning.map_plan import MapPlan
from dsexplore.builds.tuning.map_search import MapSearch
from dsexplore.builds.tuning.result import BuildTuning, Peak
from dsexplore.builds.tuning.survey import Survey, _growth
from dsexplore.builds.tuning.tap import Point
from dsexplore.builds.tuning.writer import WriterPlan, WriterSearch
from dsexplore.search.comparison import Comparison, Difference
from dsexplore.search.result import Trial
from tests.search.given import Answer, GivenBench
from tests.support import MIB, codes, finding, linux_only

ROWS = 2000
EMPTY_BYTES = 100 * MIB


@dataclasses.dataclass
class Job:
    """Its memory is three times what a batch holds. Changing one of the settings in `spoilt_by` changes its data."""

    row_bytes: int = MIB
    row_seconds: float = 0.002
    spans: dict = dataclasses.field(default_factory=dict)
    spoilt_by: tuple = ()
    comparing_status: str = "ok"
    interrupted_in: str = ""
    leak_bytes: int = 0
    is_endless: bool = False
    jumps_at_rows: int = ROWS + 1

    def answer(self, settings, function, **arguments):
        if function.__name__ == self.interrupted_in:
            return Answer(status="interrupted")
        if function.__name__ == "survey":
            held = [self.row_bytes] * ROWS
            survey = Survey(EMPTY_BYTES, held, self.spans, complete=not self.is_endless, row_seconds=self.row_seconds)
            survey.growth_bytes = self.leak_bytes
            return Answer(survey, peak_bytes=EMPTY_BYTES + ROWS * self.leak_bytes)
        if function.__name__ == "probe":
            rows = arguments["rows"]
            held = rows * self.row_bytes
            leaked = rows * self.leak_bytes
            filled = EMPTY_BYTES + held + leaked
            peak = filled + 2 * held + leaked
            if rows >= self.jumps_at_rows:
                peak += 200 * GIB
            point = Point(rows, held, filled, peak - leaked, peak, 2 * rows, self.row_seconds)
            return Answer(point, 0.2 + 2 * rows * self.row_seconds, peak)
        if function.__name__ == "drive":
            return Answer((settings["num_proc"] or 1) / self.row_seconds, peak_bytes=EMPTY_BYTES)
        return Answer(status=self.comparing_status)

    def tune(self, plan, kind, budget_bytes, seconds=120):
        def compare(observe, settings):
            observe(compare, settings)
            is_spoilt = plan.changed(settings) & set(self.spoilt_by)
            return Comparison("a part", Difference("values", "they differ") if is_spoilt else None)

        plan.compare = compare
        plan.cache_findings = lambda _: []
        self.bench = GivenBench(self.answer)
        return self.bench.tune(plan, kind, budget_bytes, seconds)

    def tune_writer(self, budget_bytes, seconds=120):
        return self.tune(WriterPlan(print, None, {}), WriterSearch, budget_bytes, seconds)

    def tune_map(self, budget_bytes, seconds=120, **options):
        class OnDisk(SimpleNamespace):
            def __len__(self):
                return ROWS

        return self.tune(MapPlan(OnDisk(cache_files=["a.arrow"]), print, options), MapSearch, budget_bytes, seconds)

    def runs_of(self, name):
        return [run for run in self.bench.runs if run.function.__name__ == name]

    @property
    def built(self):
        return [run.arguments["rows"] for run in self.runs_of("probe")]


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(map_search, "core_count", lambda: 2)


def test_the_largest_size_that_fits_is_built_compared_and_offered():
    job = Job()
    tuning = job.tune_writer(800 * MIB)
    assert tuning.edit == "writer_batch_size=125" and codes(tuning) == ["writer-batch"]
    assert job.built == [1, 15, 31, 62, 125] and len(job.runs_of("compare")) == 1
    assert tuning.baseline.peak_bytes == EMPTY_BYTES + 3000 * MIB and tuning.baseline.extras["runs_out_at_row"] == 700


def test_growing_ends_once_the_forecast_has_settled():
    job = Job()
    tuning = job.tune_writer(100 * GIB)
    assert job.built[-1] == 125 and not job.runs_of("compare")
    assert tuning.best is tuning.baseline and not tuning.findings


def test_slow_rows_leave_time_for_the_comparison():
    job = Job(row_seconds=0.2)
    tuning = job.tune_writer(GIB, seconds=20)
    assert job.bench.clock <= 20 and {"out-of-time", "rough-forecast"} <= set(codes(tuning))
    assert tuning.compared and tuning.best.settings["writer_batch_size"] == job.built[-1] < 250


def test_one_size_that_gives_other_data_rules_out_the_others():
    job = Job(spoilt_by=["writer_batch_size"])
    tuning = job.tune_writer(GIB)
    assert tuning.best.status == "rejected" and len(job.runs_of("compare")) == 1 and finding(tuning, "other-data")


def test_a_size_whose_comparison_was_interrupted_is_not_offered():
    tuning = Job(comparing_status="interrupted").tune_writer(GIB)
    assert not tuning.edit and {"interrupted", "not-compared"} <= set(codes(tuning))
    assert tuning.verdict.startswith("Not checked: writer_batch_size=125")


@pytest.mark.parametrize("run", ["survey", "probe"])
def test_a_search_that_built_nothing_does_not_say_what_fits(run):
    assert Job(interrupted_in=run).tune_writer(100 * GIB).verdict.startswith("Not checked: the search was interrupted")
    assert Job().tune_writer(100 * GIB).verdict.startswith("Keep the current settings: they fit")


def test_a_map_is_kept_as_it_is_only_after_a_whole_race():
    verdicts = {seconds: Job(row_bytes=1000).tune_map(GIB, seconds).verdict for seconds in range(1, 40)}
    assert all(verdict.startswith(("Not checked: ", "num_proc=")) for verdict in verdicts.values())
    assert verdicts[3].startswith("Not checked: ") and verdicts[39].startswith("num_proc=4 is 4.0× as fast")
    assert Job(row_bytes=1000, interrupted_in="drive").tune_map(GIB).verdict.startswith("Not checked: ")


def test_a_build_that_broke_the_budget_outranks_the_forecast():
    tuning = Job(jumps_at_rows=62).tune_writer(100 * GIB)
    assert tuning.baseline.status == "over budget" and tuning.edit == "writer_batch_size=31"


def test_a_leak_is_counted_once_for_each_row():
    tuning = Job(leak_bytes=MIB).tune_writer(100 * GIB)
    assert tuning.best.peak_bytes == EMPTY_BYTES + (3000 + ROWS) * MIB and tuning.verdict.startswith("Keep")


@linux_only
def test_workers_share_a_leak():
    healthy, leaky = (Job(row_bytes=1000, leak_bytes=leak).tune_map(100 * GIB) for leak in (0, MIB))
    assert leaky.edit == "num_proc=4" and leaky.best.peak_bytes - healthy.best.peak_bytes == ROWS * MIB


def test_a_leak_in_a_job_of_unknown_length_may_not_fit():
    assert Job(leak_bytes=1000, is_endless=True).tune_writer(100 * GIB).verdict.startswith("Not checked: memory grows")
    assert Job(is_endless=True).tune_writer(100 * GIB).verdict.startswith("Keep")


@pytest.mark.parametrize("leak_bytes", [0, 4096])
def test_a_small_leak_shows_beside_the_lists_of_the_survey(leak_bytes):
    survey = Survey(0, held=[1000] * 5000, spans={str(column): [] for column in range(100)})
    memory = [row * (leak_bytes + 102 * 40) // (2 * MIB) * 2 * MIB for row in range(5000)]
    assert _growth(memory, survey) == pytest.approx(leak_bytes, rel=0.25)


def test_no_batch_is_built_or_offered_beyond_the_limit_on_a_column():
    job = Job(spans={"clip": [30 * MIB] * ROWS})
    tuning = job.tune_writer(100 * GIB)
    assert tuning.edit == "writer_batch_size=62" and job.built[-1] == 62
    assert "68 or less" in finding(tuning, "column-overflow").fix


def test_a_map_gets_the_workers_that_pay():
    tuning = Job(row_bytes=1000).tune_map(GIB)
    assert tuning.edit == "num_proc=4" and tuning.best.stage == "confirm" and tuning.best.extras["speed_up"] == 4


def test_a_quick_map_is_not_raced():
    job = Job(row_bytes=1000, row_seconds=0.0001)
    assert not job.tune_map(GIB).edit and not job.runs_of("drive")


def test_workers_that_give_other_data_do_not_win():
    tuning = Job(row_bytes=1000, spoilt_by=["num_proc"]).tune_map(GIB)
    assert not tuning.edit and "num_proc=2 was dropped" in finding(tuning, "other-data").message


@linux_only
def test_workers_share_the_budget_by_a_smaller_batch():
    tuning = Job().tune_map(GIB)
    assert tuning.best.settings == {"writer_batch_size": 31, "num_proc": 4} and tuning.best.peak_bytes < GIB


@pytest.mark.parametrize("seed", range(5))
def test_the_heaviest_batch_of_unseen_rows_is_allowed_for(seed):
    sizes = np.random.default_rng(seed).lognormal(0, 0.6, 5000)
    forecast = Forecast(Survey(0, held=list(sizes[:300])), 0, rows=5000)
    for size in (20, 100):
        assert forecast.held(size) == pytest.approx(sizes.reshape(-1, size).sum(axis=1).max(), rel=0.2)


def test_a_result_is_a_plain_record():
    own = Trial({"writer_batch_size": 1000}, 10, 3 * GIB, "", "over budget")
    best = Trial({"writer_batch_size": 10}, 10, GIB, "")
    tuning = BuildTuning((own, best), own, best, 2 * GIB, forecast=[Peak(10, GIB), Peak(1000, 3 * GIB)])
    saved = json.loads(json.dumps(tuning.to_dict()))
    assert saved["edit"] == "writer_batch_size=10" and saved["forecast"] == [[10, GIB], [1000, 3 * GIB]]
    assert "writer_batch_size=10 fits 2.0 GiB" in tuning.verdict
