"""The magics, in real kernels."""
