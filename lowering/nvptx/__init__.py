"""The back end for NVIDIA's GPUs, which generates PTX."""
