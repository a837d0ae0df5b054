"""Monte Carlo studies of a link."""
