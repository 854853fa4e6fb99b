"""Profiles and tunes a training script as it is. `inside/` runs in the script's processes, and the rest beside them."""
