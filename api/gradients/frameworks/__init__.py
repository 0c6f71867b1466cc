"""Differentiable ops for PyTorch and JAX.

`functions` runs a Python function and its gradient on given arrays, for `torch_op` and `jax_op`.
`xla` is the part of XLA's C interface that the latter needs.
"""
