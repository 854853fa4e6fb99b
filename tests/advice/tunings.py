"""The real search and plan for a loader, with given figures."""

from dsexplore.loader.epochs import Timing
from dsexplore.report.results import remember
from dsexplore.search.comparison import Comparison
from tests.loader.speeds import WorkersBench
from tests.loader.test_decisions import SameData
from tests.search.given import Answer


def tuned(loader, gain=3):
    """One worker is `gain` times as fast as none."""

    def answer(settings, function, **_):
        if function is Comparison:
            return Answer(Comparison("all"))
        return Answer(Timing(100 * (gain if settings["num_workers"] else 1), 0, 0, True))

    return remember(WorkersBench(answer).tune(SameData(loader, None, [0, 1])))
