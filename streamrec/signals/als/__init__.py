"""Implicit alternating least squares: training, fold-in and retrieval."""
