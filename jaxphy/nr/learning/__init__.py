"""Filters that are trained, with Flax NNX and optax."""
