"""Removes the bounds checks that can be proved, and makes the others cheaper."""
