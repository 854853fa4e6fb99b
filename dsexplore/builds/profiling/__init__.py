"""`dx.profile_memory`."""
