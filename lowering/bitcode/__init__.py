"""Loads and links LLVM bitcode: the vendors' device libraries, and the files of `fp.extern`."""
