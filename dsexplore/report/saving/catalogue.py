"""The only classes that a file can ask for. They are named and not imported, so that a load imports only its own."""

# From the "type" in a file to its class. A name stays here for good: after a class is renamed, both lead to it.
TYPES = {
    "Report": "report.checks:Report",
    "DataReport": "integrity.report:DataReport",
    "TrainerReport": "trainer.report:TrainerReport",
    "LoaderProfile": "loader.profiling.profile:LoaderProfile",
    "MemoryProfile": "builds.profiling.profile:MemoryProfile",
    "ScriptRun": "scripts.run:ScriptRun",
    "H5Profile": "hdf5.profiling.profile:H5Profile",
    "Packed": "packing.result:Packed",
    "Comparison": "report.comparing.comparison:Comparison",
    "Tuning": "search.result:Tuning",
    "WorkerTuning": "loader.tuning.workers:WorkerTuning",
    "LoaderTuning": "loader.tuning.result:LoaderTuning",
    "ScriptTuning": "scripts.tuning:ScriptTuning",
    "ShardTuning": "streaming.result:ShardTuning",
    "BuildTuning": "builds.tuning.result:BuildTuning",
    "StemTuning": "excerpts.result:StemTuning",
    "H5Tuning": "hdf5.tuning.result:H5Tuning",
}
