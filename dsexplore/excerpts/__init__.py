"""`dx.tune_stems`: the ways to read excerpts of songs. A folder named `stems` would hide `dx.stems`."""
