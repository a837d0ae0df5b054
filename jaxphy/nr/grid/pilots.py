"""The sequences, cover codes and combs of the pilots (TS 38.211 §6.4.1.1)."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Int32

from jaxphy.nr.grid.dmrs import Comb, comb_of
from jaxphy.nr.grid.gold import gold_bits, gold_masks
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import MAX_COMMON_PRB, SUBCARRIERS_PER_PRB


def sequence_masks() -> np.ndarray:
    """Gold masks for two bits a pilot, up to the last common resource block."""
    return gold_masks(SUBCARRIERS_PER_PRB * MAX_COMMON_PRB)


def gold_pilots(
    n_id: Array, n_scid: Array, symbol_in_frame: Array, pilot: Array
) -> Complex64[Array, "..."]:
    """The CP-OFDM pilots, counted from common resource block 0. The arguments broadcast."""
    # int32 wraps, which leaves the low 31 bits right.
    c_init = ((symbol_in_frame + 1) * (2 * n_id + 1) << 17) + 2 * n_id + n_scid
    masks = (jnp.take(sequence_masks()[part::2], pilot, mode="clip") for part in (0, 1))
    real, imag = ((1 - 2 * gold_bits(c_init, mask)).astype(jnp.float32) for mask in masks)
    return lax.complex(real, imag) / math.sqrt(2)


def with_cover_codes(
    sequence: Array, comb: Comb, ports: Array, pilot: Array, second_symbol: Any
) -> Array:
    frequency_code, _, time_code = comb.split_ports(ports)
    flipped = (frequency_code & pilot) ^ (time_code & second_symbol)
    return jnp.where(flipped == 1, -sequence, sequence)


def comb_offsets(group: UeGroup) -> Int32[Array, " layer"]:
    """How many subcarriers each layer's pilots sit above those of CDM group 0."""
    comb = comb_of(group.dmrs)
    return comb.group_spacing * comb.split_ports(group.ports)[1]


def pilot_subcarriers(group: UeGroup) -> Int32[Array, "layer pilot"]:
    """Where each layer's pilots sit, counted from the start of the allocation."""
    return comb_offsets(group)[:, None] + comb_of(group.dmrs).subcarriers(group.num_prb)[None]
