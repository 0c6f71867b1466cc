"""Builtins written in Python and compiled like users' code. Users never see their lines."""
