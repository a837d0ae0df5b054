"""Sizes that hardware asks for."""

import sys

from jax.typing import DTypeLike

from jaxphy._core import checks
from jaxphy.tensor.elements import check_element_type, item_bytes
from pallas_kernels.shared.sizes import ceil_div, is_power_of_two


def aligned_stride(num_bytes: int, alignment: int) -> int:
    """Round a row's bytes up to a multiple of `alignment`, a power of two.

    FFTLIB's macro takes the exponent instead: its 6 is 64 here.

    Examples:
        >>> [aligned_stride(num_bytes, 64) for num_bytes in (0, 1, 64, 65)]
        [0, 64, 64, 128]
    """
    num_bytes = checks.static_int("num_bytes", num_bytes, 0, sys.maxsize)
    alignment = check_power_of_two("alignment", alignment)
    return ceil_div(num_bytes, alignment) * alignment


def matrix_tile(dtype: DTypeLike, row_bytes: int = 64) -> int:
    """The side, in elements, of a matrix unit's square tile.

    A row has 64 bytes on TI's C7100 and C7120, and 32 on the C7504.

    Examples:
        >>> matrix_tile("int8"), matrix_tile("int16"), matrix_tile("int32", row_bytes=32)
        (64, 32, 8)
    """
    name, row_bytes = check_element_type(dtype), check_power_of_two("row_bytes", row_bytes)
    if row_bytes < item_bytes(name):
        raise ValueError(f"row_bytes={row_bytes} cannot hold a {name} of {item_bytes(name)} bytes")
    return row_bytes // item_bytes(name)


def check_power_of_two(name: str, num_bytes: int) -> int:
    num_bytes = checks.static_int(name, num_bytes, 1, sys.maxsize)
    if not is_power_of_two(num_bytes):
        raise ValueError(f"{name} must be a power of two in bytes, such as 64, got {num_bytes}")
    return num_bytes
