"""The rows of a source."""
