"""The equaliser's kernel."""
