"""Tracks the Python objects that a kernel depends on, so that a launch notices when one changes."""
