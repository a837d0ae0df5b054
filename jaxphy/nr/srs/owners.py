"""Which delays are a UE's own, and how much power may have gone to the wrong port.

The constants were fitted on simulated slots.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float32

from jaxphy.nr.srs.clusters import SHOULDER, TAIL, Clusters, on_way, totals
from jaxphy.nr.srs.homes import Division, bell, of_rows, ramp, wrap
from jaxphy.nr.srs.sums import sums
from jaxphy.nr.srs.windows import Band

_BEFORE, _AFTER = 0.05, 0.1  # how far a port's echoes can be from their mean
_FAINT = 0.05  # of all the power
_ABOVE_NOISE = 20.0  # anchors
_LEAST_SHARE = 0.02  # A smaller one is far more often none at all.
# Of the way to the next cluster: echoes that may be that port's, and that may go on into it.
_NEAR_SHOULDER, _FAR_SHOULDER = 0.25, 0.7
_TAKEN_TAIL = 0.3  # how much of what passes for a tail is a weak port after all
_LUMP = 0.07  # of a port's power
_VALLEY = 8.0  # times less power than the lump in it


class Claim(NamedTuple):
    share: Float32[Array, " cell"]
    doubt: Float32[Array, ""]  # the power that may have gone to the wrong port
    stray: Float32[Array, ""]  # the power that no listed port has
    is_present: Bool[Array, ""]
    is_clear: Bool[Array, ""]  # False if whole ports may be mistaken, or unlisted


def claim(
    band: Band,
    clusters: Clusters,
    division: Division,
    powers: Float32[Array, " cell"],
    anchor: Array,
) -> Claim:
    """Power beyond every listed port's reach is an unlisted one's, unless faint."""
    in_use, power, spread, distance, presence, _ = clusters
    early, late = bell(distance, spread), bell(distance, 1.5 * spread)
    shape = jnp.where(distance < 0, early**4, late**2 * jnp.sqrt(late))
    is_heard = in_use & (presence > 0)
    reaches = is_heard & (distance > -_BEFORE) & (distance < _AFTER)
    # What passed for a tail is not stray, however late it is.
    reaches |= is_heard & (of_rows(division.nearest, 1 - presence) > 0)
    is_stray = ~functools.reduce(jnp.logical_or, reaches)
    stray, of_all = sums(jnp.where(is_stray, powers, 0), powers)
    stands_out, is_faint = stray > _ABOVE_NOISE * anchor, stray < _FAINT * of_all
    reaches |= is_heard & stands_out & is_faint
    # With its whole power, a strong port would take cells from the heart of a weak one.
    density = jnp.where(reaches, presence**4 * jnp.sqrt(power / spread) * shape, 0)
    shares = ramp(density / (sum(density) + 1e-16), _LEAST_SHARE, 1 - _LEAST_SHARE)

    own = shares[0] * powers
    terms = (
        jnp.where(is_stray, 0, own * on_way(distance[0], _AFTER - distance[0], SHOULDER)),
        jnp.where(is_stray, own, 0),
        powers * _swapped(clusters, division),
        powers * _in_tails(band, clusters, division, shares),
        own * _near_missing(band, clusters),
    )
    # Without the barrier, the few threads of a sum would find all the terms.
    terms, share = lax.optimization_barrier((terms, shares[0]))
    shoulder, adopted, swapped, in_tails, near_missing = sums(*terms)
    adopted = jnp.maximum(adopted - TAIL * shoulder, 0)
    least = _LUMP * power[0, 0] + _ABOVE_NOISE * anchor
    is_clear = (swapped + adopted < _FAINT * power[0, 0]) & (is_faint | ~stands_out)
    is_clear &= (near_missing <= least) & ~_has_lump(band, in_use, division, share * powers, least)
    return Claim(share, in_tails + swapped + adopted, stray, presence[0, 0] > 0.5, is_clear)


def _in_tails(
    band: Band, clusters: Clusters, division: Division, shares: Float32[Array, "shift cell"]
) -> Float32[Array, " cell"]:
    """The share of each cell that stands for a tail hidden in a port, or a port in a tail."""
    in_use, _, _, distance, presence, _ = clusters
    period = 1 / band.comb
    ahead = jnp.where(in_use, wrap(-distance, period), period)
    ahead_of_own = functools.reduce(jnp.minimum, jnp.where(presence > 0, ahead, period)[1:])
    lost = shares[0] * on_way(distance[0], ahead_of_own, _FAR_SHOULDER)
    gained = presence[0] * sum(shares[1:] * on_way(distance[1:], ahead[0], _FAR_SHOULDER))
    absent = of_rows(division.nearest, 1 - presence)
    taken = absent * jnp.where(division.nearest == 0, 1, _TAKEN_TAIL * shares[0])
    return lost + gained + taken


def _swapped(clusters: Clusters, division: Division) -> Float32[Array, " cell"]:
    """The share of each cell that may belong to the other of two homes, one of them the UE's."""
    _, power, spread, distance, presence, off_time = clusters
    _, nearest, second, contest = division
    is_missing = of_rows(second, power * presence) < _FAINT * of_rows(nearest, power)
    # A port that is on time at its own home has no claim to another's cluster.
    odds = of_rows(nearest, off_time) * jnp.where(is_missing, 1, of_rows(second, off_time))
    is_apart = of_rows(nearest, abs(distance) / spread) > 3
    odds = jnp.maximum(odds, jnp.where(is_missing & is_apart, 0.5, 0))
    return jnp.where((nearest == 0) | (second == 0), 0.5 * odds * contest, 0)


def _near_missing(band: Band, clusters: Clusters) -> Float32[Array, " cell"]:
    """The share of each cell that may be a listed port's that is not at home."""
    in_use, power, _, distance, presence, _ = clusters
    is_missing = in_use & (power * presence < _FAINT * power[0])
    period = 1 / band.comb
    ahead = functools.reduce(jnp.minimum, jnp.where(is_missing, wrap(-distance, period), 1)[1:])
    return on_way(distance[0], ahead, _NEAR_SHOULDER)


def _has_lump(
    band: Band, in_use: Array, division: Division, own: Float32[Array, " cell"], least: Array
) -> Bool[Array, ""]:
    """Whether the UE has a second lump of that power, which may be an unlisted port."""
    from_lump = abs(division.offsets * (len(in_use) * band.comb) - 0.1)  # in shifts
    lump, about = totals(jnp.where(from_lump < 0.25, own, 0), jnp.where(from_lump < 0.7, own, 0))
    is_unlisted = (lump > least) & (lump > _VALLEY * (about - lump)) & ~in_use
    return ((lump[0] > least) & functools.reduce(jnp.logical_or, is_unlisted))[0]
