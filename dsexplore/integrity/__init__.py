"""`dx.check_data`: damaged files and bad rows."""
