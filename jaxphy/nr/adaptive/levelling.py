"""Turning down an antenna whose noise would drown the others in the default estimator.

That takes the noise to be the same at every antenna, and would fit its filter and its frequency
offset to such an antenna alone. One that is loud with signal does no harm.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.numerics import own_numerics
from jaxphy._core.phasors import TINY, squared_magnitude
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, whole
from jaxphy.nr.slot.pilots import pick_symbols, sent_pilots
from jaxphy.nr.tracking.channel import cut_estimate

OfAntennas = Float32[Array, "cell antenna"]

_LOUD = 3.0  # amplitude of an antenna, against a quiet one
_NOISY = 2.0  # likewise, of its noise
_SILENT = 1e-6  # against the loudest


class Levelled(NamedTuple):
    rx_grid: Complex64[Array, "*cell antenna 14 subcarrier"]
    divisors: OfAntennas


def has_loud_antenna(peaks: OfAntennas) -> Bool[Array, " cell"]:
    return jnp.any(_over_quiet(peaks) > _LOUD, axis=1)


@own_numerics
def level(old: Levelled, loud: Bool[Array, " cell"], slot: Slot, h: Array) -> Levelled:
    """By what the default estimator's `h` leaves of the pilots."""
    part = whole(slot)
    of_groups = part.total(squared_magnitude(_left_by(part, old.rx_grid, h)).sum(axis=1))
    noise = jax.ops.segment_sum(of_groups, slot.rows.cell, len(loud))
    excess = _over_quiet(jnp.sqrt(lax.stop_gradient(noise)))
    # All the noisy ones of a cell, or those that are left would stand out further.
    excess = jnp.where(loud[:, None] & (excess > _NOISY), excess, 1)
    scale = (1 / excess).reshape(*old.rx_grid.shape[:-2], 1, 1)
    return Levelled(old.rx_grid * scale, old.divisors * excess)


def _left_by(part: Part, rx_grid: Array, h: Array) -> Complex64[Array, "antenna dmrs subcarrier"]:
    sent, symbols = sent_pilots(part), part.slot.dmrs_symbols[0]
    heard = pick_symbols(part, part.read(rx_grid), symbols)
    return jnp.where((sent != 0).any(0), heard, 0) - received_from(part, h, sent)


def received_from(
    part: Part, h: Array, sent: Complex64[Array, "layer dmrs subcarrier"]
) -> Complex64[Array, "antenna dmrs subcarrier"]:
    """`h` is the default estimator's, at the positions."""
    h = jnp.repeat(cut_estimate(part, h), part.slot.limits.max_dmrs_length, axis=2)
    terms = jnp.unstack(jnp.where(sent != 0, h * sent, 0), axis=1)
    return sum(terms[1:], terms[0])


def _over_quiet(amplitudes: OfAntennas) -> OfAntennas:
    """Most antennas may be noisy, and the very weakest may have faded. Dead ones do not count."""
    live = amplitudes > _SILENT * amplitudes.max(axis=1, keepdims=True)
    is_below = live[:, None] & (amplitudes[:, None] <= amplitudes[..., None])
    ranks, num_live = (x.sum(axis=-1, dtype=jnp.int32) for x in (is_below, live[:, None]))
    is_upper = live & (8 * ranks >= num_live) & (2 * ranks >= jnp.minimum(num_live, 4))
    quiet = amplitudes.min(axis=1, keepdims=True, where=is_upper, initial=jnp.inf)
    return amplitudes / jnp.maximum(quiet, TINY)
