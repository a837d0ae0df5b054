"""Which sums are taken of the residual on the DM-RS symbols."""

import itertools

SET_SIZE = (
    4  # Antennas are correlated within sets of so many, which shows an interferer well enough.
)
ANTENNA_PAIRS = tuple(itertools.combinations(range(SET_SIZE), 2))
LEAKING_DISTANCES = (-2, -1, 1, 2)  # in subcarriers
