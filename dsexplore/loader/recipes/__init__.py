"""The code that a loader's tuning exports."""
