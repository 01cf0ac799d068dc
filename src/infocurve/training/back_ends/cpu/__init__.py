"""Kernels that Numba compiles for the processor at hand."""
