"""Simulated data, and what the triggers make of it."""
