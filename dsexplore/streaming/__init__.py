"""`dx.tune_webdataset`: loaders for tar shards."""
