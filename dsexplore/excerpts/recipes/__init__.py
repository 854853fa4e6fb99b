"""The readers that `dx.tune_stems` exports."""
