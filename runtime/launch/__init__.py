"""Kernels on the host: matching arguments to compiled code, and launching it."""
