"""A result as a document of plain values, that as a file, and the way back."""
