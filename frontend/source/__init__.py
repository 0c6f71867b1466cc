"""Finds a function's syntax tree, and analyses its names before any of it is evaluated."""
