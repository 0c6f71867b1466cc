"""Analyses of the kernel dialect, which passes and lowering share. None changes the IR."""
