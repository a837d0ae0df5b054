"""Run with `python -m benchmarks [name]`."""
