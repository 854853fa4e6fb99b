"""The code that a Trainer's check exports."""
