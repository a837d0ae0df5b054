"""The cluster of echoes about each port's home.

Echoes reach further after their mean than before it. The constants were fitted on simulated slots.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32

from jaxphy.nr.srs.homes import EARLY_SHARE, Division, Homes, bell, is_row, of_rows, ramp, wrap
from jaxphy.nr.srs.sums import sums
from jaxphy.nr.srs.windows import Band

_LEAST_SPREAD = 0.0015
SHOULDER = 0.4  # Echoes that come this much of the way to the next cluster may be all of it.
TAIL, _NO_TAIL = 4.0, 8.0  # in shoulders: a cluster that is only a tail, and one that is not
_TAIL_REACH = (11.0, 16.0)  # in spreads: where a tail becomes implausible
_LARGEST_TAIL = 0.2  # of the strongest cluster
_OFF_TIME = (0.08, 0.2)  # the contested share of a cluster, as doubt grows


class Clusters(NamedTuple):
    in_use: Bool[Array, "shift 1"]
    power: Float32[Array, "shift 1"]
    spread: Float32[Array, "shift 1"]
    distance: Float32[Array, "shift cell"]  # after the mean delay
    presence: Float32[Array, "shift 1"]  # 0 if the cluster passes for another's tail, up to 1
    off_time: Float32[Array, "shift 1"]  # up to 1, if it is so early or late as to fit another home


def find_clusters(
    band: Band, powers: Float32[Array, " cell"], homes: Homes, division: Division, anchor: Array
) -> Clusters:
    """Give each cell to the nearest listed port, which has the power `anchor` at home besides."""
    offsets, is_nearest = division.offsets, is_row(division, division.nearest)
    taken = jnp.where(is_nearest, powers, 0)
    power, moment, contested = totals(taken, taken * offsets, taken * division.contest)
    power += anchor
    distance = offsets - moment / power
    spread = totals(taken * abs(distance))[0] / power + _LEAST_SPREAD
    off_time = ramp(contested / power, *_OFF_TIME)

    period = 1 / band.comb
    behind, ahead = of_rows(division.nearest, distance), wrap(-distance, period)
    reach = 1 - ramp((behind + ahead) / (of_rows(division.nearest, spread) + 1e-6), *_TAIL_REACH)
    shoulder = jnp.where(is_nearest, 0, powers * reach * on_way(behind, ahead, SHOULDER))
    strongest = functools.reduce(jnp.maximum, power)
    tail = jnp.minimum(totals(shoulder)[0], _LARGEST_TAIL / _NO_TAIL * strongest)
    presence = ramp(power / (tail + 1e-3 * anchor), TAIL, _NO_TAIL)
    distance -= period * jnp.floor(distance / period + EARLY_SHARE)
    return Clusters(homes.in_use[:, None], power, spread, distance, presence, off_time)


def likelihood(clusters: Clusters) -> Float32[Array, " cell"]:
    """From 0 to 1: whether a listed port may have a faint echo there."""
    in_use, _, spread, distance, *_ = clusters
    shape = bell(distance, (spread + _LEAST_SPREAD) * jnp.where(distance < 0, 1, 3))
    return functools.reduce(jnp.maximum, jnp.where(in_use, shape * jnp.sqrt(shape), 0))


def on_way(behind: Array, ahead: Array, share: float) -> Array:
    """Rises steeply to 1 at that share of the way from one mean delay to the next."""
    behind = jnp.maximum(behind, 0)
    return jnp.minimum(behind / (share * (behind + abs(ahead)) + 1e-6), 1) ** 8


def totals(*terms: Float32[Array, "shift cell"]) -> list[Float32[Array, "shift 1"]]:
    return [x[:, None] for x in sums(*terms)]
