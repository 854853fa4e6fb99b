"""The code that a check of data exports."""
