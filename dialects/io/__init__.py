"""Prints IR, parses it back and verifies it."""
