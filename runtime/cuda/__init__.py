"""Runs kernels on NVIDIA GPUs. Nothing outside this package talks to the driver."""
