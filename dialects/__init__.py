"""The `kernel` dialect, the LLVM ops that xDSL lacks, and helpers for writing passes on them."""
