"""The ops of the kernel dialect, one file for each family."""
