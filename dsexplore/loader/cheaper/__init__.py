"""Makes a sample cheaper, by keeping what is the same in every epoch."""
