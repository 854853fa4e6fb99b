"""`dx.check_loader`. `runs`, `watch` and `collating` work in child processes, and leave `traces` for the others."""
