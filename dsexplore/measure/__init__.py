"""The memory meter and the child runner."""
