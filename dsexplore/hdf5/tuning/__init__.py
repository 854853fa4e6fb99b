"""`dx.tune_h5`. Trials import `drive`, and what they import counts as their memory, so this file imports nothing."""
