"""`dx.pack`: writes rows as WebDataset or Parquet shards."""
