"""`dx.profile_loader`."""
