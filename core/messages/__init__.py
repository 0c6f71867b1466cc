"""Diagnostics: their codes, their text and how they are shown."""
