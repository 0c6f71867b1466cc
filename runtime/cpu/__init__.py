"""Runs kernels as native code on all the host's cores."""
