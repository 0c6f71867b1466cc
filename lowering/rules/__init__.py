"""The rule that lowers each op of the kernel dialect, one file for each family."""
