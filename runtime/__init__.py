"""Kernels, arrays and devices: loads what the compiler made, launches it, and reports back."""
