"""The kernels of `fp.map`, `fp.reduce` and `fp.scan`, which are compiled like a user's kernels."""
