"""The kernels of the sorts."""
