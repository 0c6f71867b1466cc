"""The types of kernels' values, and how NumPy's dtypes and signature strings map to them."""
