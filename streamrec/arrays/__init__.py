"""Compiling kernels, and packing arrays as bytes."""
