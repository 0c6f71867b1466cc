"""Lowers the kernel dialect to xDSL's LLVM dialect, and compiles that with llvmlite."""
