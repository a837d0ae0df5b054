"""The cyclic redundancy checks of TS 38.212 §5.1, by their numbers in `ldpc.code`.

Division is linear, so each bit adds a term of its own and none waits for another. Bit p of a code
block adds x⁻ᵖ, whatever the length. The sum times xⁿ⁻¹ is the remainder of the first n bits.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32, UInt32

from jaxphy.nr.coding.packed import WIDTH, take
from jaxphy.nr.coding.segmentation import MAX_BITS
from jaxphy.nr.grid.shift_register import powers_of_x
from pallas_kernels.shared.ldpc.code import (
    FINE_POWERS,
    MAX_CRC_LENGTH,
    MAX_MESSAGE_LENGTH,
    CrcTables,
)

_POLYNOMIALS = (0x1864CFB, 0x11021, 0x1800063)
_LENGTHS = np.array([polynomial.bit_length() - 1 for polynomial in _POLYNOMIALS], np.int32)


@functools.cache
def tables(max_bytes: int) -> CrcTables:
    """For blocks that fit in so many bytes."""
    fine = np.stack([powers_of_x(p, FINE_POWERS + MAX_CRC_LENGTH) for p in _POLYNOMIALS]).view(
        np.int32
    )
    places, coarse = np.arange(MAX_CRC_LENGTH), [fine[:, :MAX_CRC_LENGTH]]
    while FINE_POWERS * len(coarse) < min(8 * max_bytes, MAX_BITS) + MAX_CRC_LENGTH:
        products = (coarse[-1][..., None] >> places & 1) * fine[:, None, FINE_POWERS:]
        coarse.append(np.bitwise_xor.reduce(products, axis=-1).astype(np.int32))
    return CrcTables(_terms(), fine, np.stack(coarse, axis=1))


@functools.cache
def _terms() -> np.ndarray:
    rows = []
    for polynomial in _POLYNOMIALS:
        row = [1]
        while len(row) < MAX_MESSAGE_LENGTH:
            row.append((row[-1] ^ polynomial * (row[-1] & 1)) >> 1)
        rows.append(row)
    return np.array(rows, np.int32)


@functools.cache
def _masks() -> np.ndarray:
    """`[crc, bit of the sum, element]`: which packed bits add to it."""
    bits = _terms()[:, None] >> np.arange(MAX_CRC_LENGTH)[:, None] & 1
    return np.packbits(bits, axis=-1).view(">u4").astype(np.uint32)


def sum_terms(packed: UInt32[Array, "word element"], crc: Int32[Array, " word"]) -> Array:
    masks = take(_masks()[..., : packed.shape[1]], crc)
    parities = lax.population_count(lax.reduce_xor(packed[:, None] & masks, (2,))) & 1
    return _from_bits(parities.astype(jnp.int32))


def times_power(value: Array, crc: Array, exponent: Array, powers: CrcTables) -> Array:
    """Multiply by a power of x, modulo the CRC's polynomial. All are int32 `[word]`."""
    crc, places = crc[:, None], _places()
    coarse, fine = jnp.divmod(exponent[:, None], FINE_POWERS)
    for factors in (
        take(powers.fine, crc, fine + places),
        take(powers.coarse, crc, coarse, places),
    ):
        value = lax.reduce_xor(_to_bits(value) * factors, (1,))
    return value


def sum_by_row(values: Int32[Array, " word"], row: Int32[Array, " word"], num_rows: int) -> Array:
    counts = (
        jnp.zeros((num_rows, MAX_CRC_LENGTH), jnp.int32).at[row].add(_to_bits(values), mode="drop")
    )
    return _from_bits(counts & 1)


def on_top(remainder: Int32[Array, "..."], crc: Int32[Array, "..."]) -> UInt32[Array, "..."]:
    """As the first bits of a packed element."""
    return (remainder << WIDTH - take(_LENGTHS, crc)).astype(jnp.uint32)


def _places() -> Array:
    return jnp.arange(MAX_CRC_LENGTH, dtype=jnp.int32)[None]


def _to_bits(value: Array) -> Array:
    return value[:, None] >> _places() & 1


def _from_bits(bits: Array) -> Array:
    return lax.reduce_or(bits << _places(), (1,))
