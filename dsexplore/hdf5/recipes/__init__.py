"""The readers that `dx.tune_h5` exports."""
