"""What `tune_writer` and `tune_map` share: short real builds, and a forecast of the whole from them."""
