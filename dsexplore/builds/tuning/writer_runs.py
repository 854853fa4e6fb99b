"""In a child: the build of a generator or a builder, as the user wrote it or as it is exported."""

import itertools
import os
import sys
import tempfile
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dsexplore.base.aliases import Dataset
from dsexplore.builds import Job, is_builder
from dsexplore.builds.tuning import _internals, parts
from dsexplore.builds.tuning.caches import downloads_like, spare_caches
from dsexplore.builds.tuning.tap import build_folder, only_our_builders
from dsexplore.measure.patches import Method
from dsexplore.measure.runner import trial_module
from dsexplore.search.aliases import Payload
from dsexplore.search.outputs import Output

if TYPE_CHECKING:
    from datasets import DatasetBuilder


def run_build(payload: Payload, own: bool = False) -> Dataset:
    """The rendered recipe or the user's own call, with a cache of its own."""
    import datasets

    datasets.disable_progress_bars()
    spare_caches()
    job = payload["job"]
    options = {**payload["options"], "cache_dir": build_folder()}
    preparing = _preparing(job) if is_builder(job) else {}
    with _internals.no_lock_beside_the_source():
        if not own:
            return trial_module().build_dataset(job, **options, **preparing)
        if not is_builder(job):
            return datasets.Dataset.from_generator(job, **options)
        builder = job(**options) if isinstance(job, type) else job
        builder.download_and_prepare(**preparing)
        return builder.as_dataset()


def _preparing(job: Job) -> dict[str, object]:
    """The arguments of `download_and_prepare` that keep a builder out of the user's cache."""
    import datasets

    # datasets 3 looks for the file of the class's module, and a class that was sent here has none.
    home = sys.modules.setdefault(job.__module__, types.ModuleType(job.__module__))
    stand_in = Path(tempfile.gettempdir(), "dsexplore_job.py")
    stand_in.touch()
    vars(home).setdefault("__file__", str(stand_in))
    theirs = datasets.config.DOWNLOADED_DATASETS_PATH if isinstance(job, type) else _internals.downloads_folder(job)
    config = datasets.DownloadConfig(
        cache_dir=downloads_like(theirs),
        use_etag=False,
        token=getattr(job, "token", None),
        storage_options=getattr(job, "storage_options", None) or {},
    )
    output_dir = os.path.join(build_folder(), "output")  # a builder's own __init__ may ignore cache_dir
    return {"download_config": config, "output_dir": output_dir, "verification_mode": "no_checks"}


def watch_build(payload: Payload, part: Sequence[int], own: bool) -> Output:
    """A whole build of these rows of the first split, and of the first row of each other split."""
    wanted = itertools.chain([part], itertools.repeat([0]))

    def prepare_part(original: Method, builder: "DatasetBuilder", *arguments: object, **options: object) -> None:
        rows = next(wanted)
        generate = _internals.row_generator(builder)

        def generate_part(**gen_kwargs: object) -> Iterator[object]:
            examples = itertools.islice(generate(**gen_kwargs), rows[-1] + 1)
            return (example for row, example in enumerate(examples) if row in rows)

        _internals.set_row_generator(builder, generate_part)
        original(builder, *arguments, **options)
        _internals.set_row_generator(builder, generate)

    _internals.wrap_split_build(only_our_builders(prepare_part))
    parts.seed_generators(payload["job"], payload["options"])
    parts.seed_new_generators()
    parts.end_batches_as_in_whole(part)
    built = run_build(payload, own)
    return parts.output_of(list(built.values()) if isinstance(built, Mapping) else [built])
