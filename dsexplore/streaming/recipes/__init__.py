"""The code that a tuning of shards exports."""
