"""The kernels that the tape launches for its own purposes."""
