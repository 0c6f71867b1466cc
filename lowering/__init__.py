"""From the kernel dialect to xDSL's LLVM dialect, and on through llvmlite to machine code."""
