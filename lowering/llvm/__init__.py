"""From xDSL's LLVM dialect to an optimised llvmlite module."""
