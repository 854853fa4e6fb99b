"""Look at training data, measure its loader, tune it and export the code.

>>> import dsexplore as dx
>>> dx.explore("shards/train-{0000..0006}.tar")
>>> dx.tune(loader).to_code()
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that importing the package loads no heavy library.
_HOMES = {
    "open": "data.opening",
    "Data": "data.data",
    "View": "data.views.view",
    "explore": "verbs",
    "stems": "songs.opening",
    "Song": "songs.song",
    "play": "widgets.player",
    "check": "verbs",
    "check_data": "integrity.check",
    "check_loader": "loader.faults.check",
    "loader_of": "loader.frameworks",
    "check_trainer": "trainer",
    "write_manifest": "integrity.manifest",
    "pack": "packing.pack",
    "Packed": "packing.result",
    "Report": "report.checks",
    "profile_loader": "loader.profiling.profiler",
    "LoaderProfile": "loader.profiling.profile",
    "profile_memory": "builds.profiling.profiler",
    "MemoryProfile": "builds.profiling.profile",
    "profile_h5": "hdf5.profiling.recorder",
    "H5Profile": "hdf5.profiling.profile",
    "profile_script": "scripts.profiler",
    "ScriptRun": "scripts.run",
    "tune": "verbs",
    "tune_loader": "loader.tuning.tuner",
    "tune_script": "scripts.tuner",
    "tune_webdataset": "streaming.tuner",
    "tune_writer": "builds.tuning.writer",
    "tune_map": "builds.tuning.mapping",
    "tune_h5": "hdf5.tuning.tuner",
    "tune_stems": "excerpts.tuner",
    "Tuning": "search.result",
    "Trial": "search.result",
    "load": "report.saving.files",
    "compare": "report.comparing.judging",
    "Comparison": "report.comparing.comparison",
    "Finding": "report.findings",
    "DsexploreError": "base.errors",
    "SourceError": "base.errors",
    "DamagedFileError": "base.errors",
    "StorageError": "base.errors",
    "OptionError": "base.errors",
    "MissingDependencyError": "base.errors",
}
__all__ = [*_HOMES, "demo"]


def __getattr__(name: str) -> Any:
    if name == "demo":
        return import_module(f"{__name__}.demo")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)


def load_ipython_extension(shell: Any) -> None:
    """Register the magics; `%load_ext dsexplore` calls this."""
    shell.register_magics(import_module(f"{__name__}.magics").DsexploreMagics)
