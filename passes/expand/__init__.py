"""Passes that replace one high-level op or convention by simpler ops of the kernel dialect."""
