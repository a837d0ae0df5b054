"""Count hits by vertex and corrected time, and find the best vertex of each bin."""
