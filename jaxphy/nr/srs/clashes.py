"""Ports that leave the grid or meet on it. The host gives messages, and traced code a flag."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from jaxphy._core import checks
from jaxphy.nr.srs.layout import Layout, Sounding, is_in_range, lay_out

Pairs = Bool[Array, "... port symbol other_port other_symbol"]


def check_sounding(sounding: Sounding, num_grid_prb: int, *, separable: bool) -> None:
    """`separable` also refuses ports that no receiver can tell apart."""
    if checks.is_traced(sounding):
        return
    layout, ue_of = lay_out(sounding), sounding.ue_of_ports
    if (outside := _leaves_grid(layout, num_grid_prb)).any():
        *entry, port, index = np.argwhere(outside)[0]
        origin = sounding.grid_start_prb[tuple(entry)]
        first = origin + layout.first_prb[*entry, port, index]
        raise ValueError(
            f"the SRS of UE {ue_of[port]}, on PRBs {first}..{first + layout.num_prb[port, 0] - 1}, "
            f"leaves the grid, which holds PRBs {origin}..{origin + num_grid_prb - 1}; check c_srs "
            "and n_shift, or set grid_start_prb to the PRB at which the grid begins"
        )
    if separable and (colliding := _collides(layout)).any():
        *entry, port, index, other, other_index = np.argwhere(colliding)[0]
        place, other_place = (*entry, port, index), (*entry, other, other_index)
        reason = (
            f"with cyclic shift {layout.cyclic_shift[*entry, port, 0]} on a port of each"
            if layout.first_prb[place] == layout.first_prb[other_place]
            else "from different first PRBs, which cyclic shifts cannot separate"
        )
        raise ValueError(
            f"UEs {ue_of[port]} and {ue_of[other]} collide on symbol {layout.symbol[place]}: they "
            f"send the same sequence on the same comb, {reason} (TS 38.211 §6.4.1.4.2); give one "
            "another cyclic_shift, comb_offset, start_symbol or position"
        )


def check_one_slot(sounding: Sounding) -> None:
    """For UEs that are heard on one grid."""
    if checks.is_traced(sounding):
        return
    if (elsewhen := is_in_another_slot(sounding)).any():
        *entry, ue = np.argwhere(elsewhen)[0]
        first_time, time = (tuple(sounding.times[*entry, i].tolist()) for i in (0, ue))
        raise ValueError(
            "a grid is one slot, so its UEs share their slot_number and frame_number, but UE 0 "
            f"has {first_time} and UE {ue} has {time}; replace them in every Srs"
        )


def is_valid(
    sounding: Sounding, layout: Layout, num_grid_prb: int, *others: Array, separable: bool
) -> Bool[Array, ""]:
    """`others` flag further faults."""
    faults = [~is_in_range(sounding), _leaves_grid(layout, num_grid_prb), *others]
    if separable:
        faults.append(_collides(layout).any(axis=(1, 2, 3)))
    # One reduction, whose few threads should not also find the faults, is fastest on a GPU.
    size = max(x.size for x in faults)
    padded = (jnp.pad(x.ravel(), (0, size - x.size)) for x in faults)
    return ~lax.optimization_barrier(functools.reduce(jnp.logical_or, padded)).any()


@jax.numpy_rank_promotion("allow")
def neighbours(layout: Layout) -> Bool[Array, "port other_port"]:
    """The ports on a port's own elements and sequence."""
    return jnp.any(_shares_sequence(*_pairs(layout)), axis=(1, 3))


@jax.numpy_rank_promotion("allow")
def meets_another_sequence(layout: Layout) -> Bool[Array, " port"]:
    own, other = _pairs(layout)
    return jnp.any(_meets(own, other) & ~_shares_sequence(own, other), axis=(1, 2, 3))


def is_in_another_slot(sounding: Sounding) -> Bool[Array, "... ue"]:
    differs = sounding.times != sounding.times[..., :1, :]
    return differs[..., 0] | differs[..., 1]


def _leaves_grid(layout: Layout, num_grid_prb: int) -> Bool[Array, "... port symbol"]:
    first = layout.first_prb
    return layout.is_sent & ((first < 0) | (first + layout.num_prb > num_grid_prb))


@jax.numpy_rank_promotion("allow")
def _collides(layout: Layout) -> Pairs:
    own, other = _pairs(layout)
    # A Zadoff-Chu sequence that starts elsewhere equals itself at some arbitrary delay.
    alike = (own.cyclic_shift == other.cyclic_shift) | (own.first_prb != other.first_prb)
    is_another = ~np.eye(len(layout.comb), dtype=bool)[:, None, :, None]
    return _shares_sequence(own, other) & alike & is_another


def _meets(own: Layout, other: Layout) -> Pairs:
    """Whether two ports send on some of the same elements."""
    gap = other.first_prb - own.first_prb
    meets = own.is_sent & other.is_sent & (gap < own.num_prb) & (-gap < other.num_prb)
    on_one_comb = (own.comb_offset - other.comb_offset) % np.minimum(own.comb, other.comb) == 0
    return meets & on_one_comb & (own.symbol == other.symbol)


def _shares_sequence(own: Layout, other: Layout) -> Pairs:
    same_length = (own.comb == other.comb) & (own.num_prb == other.num_prb)
    same_root = (own.group == other.group) & (own.number == other.number)
    return _meets(own, other) & same_length & same_root


def _pairs(layout: Layout) -> tuple[Layout, Layout]:
    own = jax.tree.map(lambda x: x[..., None, None], layout)
    return own, jax.tree.map(lambda x: x[..., None, None, :, :], layout)
