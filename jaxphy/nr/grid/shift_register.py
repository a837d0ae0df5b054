"""The states of a linear feedback shift register, on the host."""

import numpy as np


def powers_of_x(polynomial: int, count: int) -> np.ndarray:
    """Return xⁿ modulo a binary polynomial of degree 31 or less, for each n below `count`.

    >>> powers_of_x(0b1011, 8).tolist()
    [1, 2, 4, 3, 6, 7, 5, 1]
    """
    degree = polynomial.bit_length() - 1
    powers = np.ones(1, np.uint32)
    while len(powers) < count:
        # Multiplying all n powers by xⁿ doubles the table. That is linear in their bits.
        factor, later = int(powers[-1]), np.zeros_like(powers)
        for bit in range(degree):
            factor = min(factor << 1, factor << 1 ^ polynomial)
            later ^= (powers >> bit & 1) * np.uint32(factor)
        powers = np.concatenate([powers, later])
    return powers[:count]
