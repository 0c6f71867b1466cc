"""Evaluates Python's statements and expressions, and emits IR for what is not constant."""
