"""The code that a build's tuning exports."""
