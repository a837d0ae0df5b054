"""The states of a linear feedback shift register, on the host."""

import numpy as np


def powers_of_x(polynomial: int, count: int) -> np.ndarray:
    """Return xⁿ modulo a binary polynomial of degree 31 or less, for each n below `count`.

    >>> powers_of_x(0b1011, 8).tolist()
    [1, 2, 4, 3, 6, 7, 5, 1]
    """
    degree = polynomial.bit_length() - 1
    taps = [tap for tap in range(degree) if polynomial >> tap & 1]
    powers = np.zeros(max(count, degree), np.uint32)
    powers[:degree], done = 1 << np.arange(degree), degree
    while done < count:
        # Squaring a binary polynomial doubles its exponents, so the recurrence holds at any stride
        # that is a power of two. A longer stride gives more entries at once.
        stride = 1 << (done // degree).bit_length() - 1
        length = min(stride * (degree - taps[-1]), count - done)
        for tap in taps:
            powers[done : done + length] ^= powers[done - stride * (degree - tap) :][:length]
        done += length
    return powers[:count]
