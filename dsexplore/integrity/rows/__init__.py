"""The deep check, which decodes every row."""
