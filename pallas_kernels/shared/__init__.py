"""Arithmetic and constants that a kernel and its XLA version must share exactly.

This is the only part of the package that jaxphy imports outside an operation's kernel adapter.
Nothing here starts a kernel.
"""
