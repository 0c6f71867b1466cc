"""Exports xDSL's LLVM dialect to llvmlite and optimises it, in the same way for every family."""
