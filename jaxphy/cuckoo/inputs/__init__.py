"""Users' values as 64-bit keys."""
