"""The elements of one UE group that show the noise, for probing an estimator."""

import jax.numpy as jnp
from jaxtyping import Array, Complex64

from jaxphy.nr.estimation.interpolation import on_symbols
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.resources import dmrs_subcarriers
from jaxphy.nr.slot.pilots import dmrs_grid

Samples = Complex64[Array, "prb antenna symbol subcarrier"]


def pilot_samples(allocation: Array, group: UeGroup) -> Samples:
    """The elements of the DM-RS symbols that carry no data."""
    return _by_prb(on_symbols(allocation, group.dmrs.symbols, group), group)


def expected_pilots(h: Array, group: UeGroup) -> Samples:
    """What those elements would hold on the channel `h`, without noise."""
    h, pilots = (on_symbols(x, group.dmrs.symbols, group) for x in (h, dmrs_grid(group)))
    return _by_prb(jnp.sum(h * pilots[None], axis=1), group)


def _by_prb(symbols: Array, group: UeGroup) -> Samples:
    by_prb = symbols.reshape(*symbols.shape[:2], group.num_prb, SUBCARRIERS_PER_PRB)
    if len(kept := dmrs_subcarriers(group)) < SUBCARRIERS_PER_PRB:
        by_prb = by_prb[..., kept]
    return by_prb.transpose(2, 0, 1, 3)
