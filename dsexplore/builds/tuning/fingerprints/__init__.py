"""Why `datasets` does not find the result of a map in its cache."""
