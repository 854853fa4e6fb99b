"""The trial runner, and what every tuner returns."""
