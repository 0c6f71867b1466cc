"""Reads the text of MLIR's own dialects, as `mlir-opt` prints it, for `convert-to-kernel`."""
