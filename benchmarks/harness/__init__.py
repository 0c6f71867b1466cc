"""What `run.py` needs to find, check, time and report the benchmark kernels."""
