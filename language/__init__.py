"""What kernels call: typed, documented names that the front end gives a meaning."""
