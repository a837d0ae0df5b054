"""The operations on one level in XLA."""
