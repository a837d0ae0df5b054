"""Simulated radio channels."""
