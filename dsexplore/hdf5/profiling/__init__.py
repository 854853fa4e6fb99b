"""The h5py profiler. Spawned workers import `log` and `hooks`, so this file imports nothing."""
