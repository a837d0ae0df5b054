"""Pallas kernels for Mosaic GPU, on plain arrays. This package is private to jaxphy."""
