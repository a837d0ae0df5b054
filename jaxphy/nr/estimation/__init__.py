"""Channel estimators and their filters."""
