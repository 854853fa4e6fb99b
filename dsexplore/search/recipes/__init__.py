"""Exported code that several tuners share."""
