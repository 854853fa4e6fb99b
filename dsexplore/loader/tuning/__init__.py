"""`dx.tune_loader`."""
