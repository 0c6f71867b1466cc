"""Arithmetic on numbers, with Python's and NumPy's types and results."""
