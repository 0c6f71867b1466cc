"""Explains what the checker has found.

`explanation` writes the diagnostic, in the words of `names`. `reordering` finds the access by which
an execution needs weak memory, and `fixes` looks for stronger atomics that would remove the fault.
"""
