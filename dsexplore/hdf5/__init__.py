"""Slow reads through h5py."""
