"""Walks a function's syntax tree, with one handler for each kind of statement and expression."""
