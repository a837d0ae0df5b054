"""Which transforms the kernels can take."""

MAX_SIZE = 4096
MAX_INDEX = 2**31 - 1
PRIMES = (2, 3, 5)


def obstacle(size: int, num_indexed: int) -> str | None:
    """Say why not, for transforms of `size` in arrays of up to `num_indexed` elements."""
    rest = size
    for prime in PRIMES:
        while rest % prime == 0:
            rest //= prime
    if size > MAX_SIZE or rest > 1:
        return f"the FFT kernels take products of 2, 3 and 5 up to {MAX_SIZE}, and not {size}"
    if num_indexed > MAX_INDEX:
        return f"{num_indexed} values outgrow the FFT kernels' 32-bit indices"
    return None
