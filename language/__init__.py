"""What kernels call: typed, documented names that the front end gives a meaning."""

from . import atomic, block

__all__ = ["atomic", "block"]
