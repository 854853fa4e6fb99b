"""The deep check of a folder of songs: each against itself, and against the others."""
