"""The kernel of the polar list decoder."""
