"""From a grid and its channel to LLRs."""
