"""Captures a Python function as IR in the kernel dialect, by partial evaluation of its AST."""
