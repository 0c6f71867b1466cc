"""The kernels of the algorithms on whole arrays, which are compiled like a user's kernels."""
