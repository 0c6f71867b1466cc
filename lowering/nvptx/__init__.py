"""NVIDIA GPUs, through PTX."""
