"""The code that loads packed shards."""
