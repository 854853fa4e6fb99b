"""Speeds that are given, so that no decision of a tuner rests on the machine."""

import dataclasses

from dsexplore.loader.epochs import Timing
from dsexplore.loader.tuning import timing as timing_module
from dsexplore.measure.runner import trial_module
from tests.search.given import GivenBench


class WorkersBench(GivenBench):
    """Its runs have no readings, so a trial's peak is that of its full queue alone."""

    def run(self, *arguments):
        return dataclasses.replace(super().run(*arguments), readings=())


def let_workers_win(monkeypatch, kept_gain, runs_trials=False):
    """Each worker adds speed, and keeping them multiplies it. The comparison runs as ever, and so decides alone.

    With `runs_trials`, each trial also reads an epoch, and only its speed is replaced.
    """

    def timed(payload, least_seconds, most_seconds, **arguments):
        timing = Timing(0, 0, 0, True, 5, 10)
        if runs_trials:
            timing = timing_module.time_export(
                payload, 0, most_seconds, **arguments
            )  # in the child, where it is not patched
        module = trial_module()
        gain = kept_gain if module._PERSISTENT_WORKERS else 1
        return dataclasses.replace(timing, rows_per_second=10**4 * (1 + module._NUM_WORKERS) * gain)

    monkeypatch.setattr(timing_module, "time_export", timed)
