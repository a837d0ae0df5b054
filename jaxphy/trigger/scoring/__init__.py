"""From hits to the best vertex of each time bin."""
