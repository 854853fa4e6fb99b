"""A profile, built again from what `to_dict()` gave."""

import pandas as pd

import dsexplore as dx
from dsexplore.loader.growth import Settling
from dsexplore.loader.profiling.cores import Usage
from dsexplore.loader.profiling.hotspots import Breakdown
from dsexplore.report.findings import Finding


def from_plain_fields(saved):
    numbers = ("available_bytes", "queued_batches", "epoch_batches", "has_step", "workers", "shards")
    numbers += ("restart_batches",)
    breakdown = saved["breakdown"]
    return dx.LoaderProfile(
        batches=pd.DataFrame(saved["batches"]),
        notes=tuple(Finding.of(**each) for each in saved["notes"]),
        causes=tuple(Finding.of(**each) for each in saved["causes"]),
        usage=Usage(**saved["usage"]),
        settling=Settling(**saved["settling"]),
        breakdown=Breakdown(
            pd.DataFrame(breakdown["hotspots"]),
            breakdown["stages"],
            pd.DataFrame(breakdown["steps"]),
            tuple(Finding.of(**each) for each in breakdown["findings"]),
        ),
        **{name: saved[name] for name in numbers},
    )
