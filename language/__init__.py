"""The names that kernels call, with their types and docstrings. The front end implements them."""
