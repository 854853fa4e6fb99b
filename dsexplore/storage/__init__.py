"""From a source to its files."""
