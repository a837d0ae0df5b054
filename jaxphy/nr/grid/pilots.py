"""The pilots that each layer sends (TS 38.211 §6.4.1.1)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Int32

from jaxphy._core.batching import map_batch_axes
from jaxphy.nr.grid.dmrs import HOPPING_MODES, Comb, comb_of
from jaxphy.nr.grid.gold import gold_bits, gold_masks
from jaxphy.nr.grid.group import UeGroup, check_group
from jaxphy.nr.grid.low_papr import low_papr_pilots
from jaxphy.nr.grid.numerology import MAX_COMMON_PRB, SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.rows import is_receivable
from pallas_kernels.shared.low_papr import Sequence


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


def unit_pilots(group: UeGroup) -> Complex64[Array, "layer dmrs_symbol pilot"]:
    """The pilots of one group with their cover codes, at unit energy."""
    dmrs, comb = group.dmrs, comb_of(group.dmrs)
    ports, n_id, n_scid = (x[:, None, None] for x in (group.ports, group.n_id, group.n_scid))
    symbol = SYMBOLS_PER_SLOT * group.slot_number + np.array(dmrs.symbols, np.int32)[None, :, None]
    second_symbol = np.arange(len(dmrs.symbols), dtype=np.int32)[None, :, None] % dmrs.length
    pilot = jnp.arange(comb.pilots_per_prb * group.num_prb, dtype=jnp.int32)[None, None, :]
    if dmrs.transform_precoding:
        chosen = Sequence(jnp.int32(group.num_prb), n_id, HOPPING_MODES.index(dmrs.hopping))
        sequence = low_papr_pilots(chosen, symbol - second_symbol, pilot)
    else:
        sequence = gold_pilots(n_id, n_scid, symbol, comb.pilots_per_prb * group.start_prb + pilot)
    return with_cover_codes(sequence, comb, ports, pilot, second_symbol)


def comb_offsets(group: UeGroup) -> Int32[Array, " layer"]:
    """How many subcarriers each layer's pilots sit above those of CDM group 0."""
    comb = comb_of(group.dmrs)
    return comb.group_spacing * comb.split_ports(group.ports)[1]


def pilot_subcarriers(group: UeGroup) -> Int32[Array, "layer pilot"]:
    """Where each layer's pilots sit, counted from the start of the allocation."""
    return comb_offsets(group)[:, None] + comb_of(group.dmrs).subcarriers(group.num_prb)[None]


def dmrs_grid(group: UeGroup) -> Complex64[Array, "... layer 14 subcarrier"]:
    """Return the DM-RS that each layer sends over its allocation, and zeros elsewhere.

    Pilots include their power boost over unit-energy data. A group with a traced value out of
    range gives NaN.
    """
    check_group(group)
    return _dmrs_grids(group)


@jax.jit
def _dmrs_grids(group: UeGroup) -> Array:
    return map_batch_axes(_dmrs_grid, group=(group, group.batch_shape))


def _dmrs_grid(group: UeGroup) -> Array:
    comb, symbols = comb_of(group.dmrs), np.array(group.dmrs.symbols)
    pilots = math.sqrt(group.dmrs.num_cdm_groups_without_data) * unit_pilots(group)
    # Each element looks for its pilot, which unlike a scatter fuses with what follows.
    pilot_of = np.full(SUBCARRIERS_PER_PRB * group.num_prb, -1, np.int32)
    pilot_of[comb.subcarriers(group.num_prb)] = np.arange(pilots.shape[-1])
    unshifted = jnp.arange(len(pilot_of), dtype=jnp.int32)[None] - comb_offsets(group)[:, None]
    pilot = jnp.where(unshifted >= 0, jnp.take(pilot_of, unshifted, mode="clip"), -1)[:, None]
    rows = jnp.where(pilot >= 0, jnp.take_along_axis(pilots, pilot, axis=2, mode="clip"), 0)
    is_row = np.arange(SYMBOLS_PER_SLOT)[:, None] == symbols
    grid = jnp.take(
        lax.optimization_barrier(rows), is_row.argmax(axis=1).astype(np.int32), axis=1, mode="clip"
    )
    return jnp.where(
        is_receivable(group.num_prb, group, group.start_prb),
        jnp.where(is_row.any(axis=1)[None, :, None], grid, 0),
        jnp.nan,
    )
