"""Linear models over hashed n-grams, in Numba kernels."""
