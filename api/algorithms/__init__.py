"""The host side of `fp.map`, `fp.reduce` and `fp.scan`. The device side is in `kernels`."""
