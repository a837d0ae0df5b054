"""The filter in time, put in the terms of the Pallas kernels."""

import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.kernel import describe_groups, describe_layers
from jaxphy.nr.tracking.moments import Reading
from jaxphy.nr.tracking.patterns import possible_patterns
from jaxphy.nr.tracking.rotation import resolve_turns
from jaxphy.nr.tracking.smoothing import TimeFilter, tables_for
from pallas_kernels.shared.transforms import batchable


def follow_with_kernel(
    slot: Slot, h: Array, error_var: Array, expected: Array, *, turns: bool
) -> tuple[Reading, TimeFilter]:
    from pallas_kernels.receiver import following, moments

    groups, layers = describe_groups(slot, len(h)), describe_layers(slot)
    sums = batchable(functools.partial(moments.add_moments, groups.table))(groups.rows, h)
    roughly = expected
    if any(pattern.has_unequal_gaps for pattern in possible_patterns(slot)):
        correlation = _correlation(slot, sums, moments.position_pairs(h.shape[2]))
        roughly = resolve_turns(slot, correlation, expected, num_antennas=len(h))

    plan, tables = (
        following.Plan(groups.table, layers.table, len(h), h.shape[2], turns),
        tables_for(slot),
    )
    inputs = following.Inputs(groups.rows, layers.rows, sums, error_var, expected, roughly)
    found = batchable(lambda batch, inputs: following.follow(plan, batch, inputs, tables))(inputs)
    return Reading(*found[:3]), TimeFilter(*found[3:])


def _correlation(slot: Slot, sums: Array, pairs: list[tuple[int, int]]) -> Array:
    """At any scale."""
    totals = slot.sum_over_ue(jnp.where(slot.layers.in_use[..., None], sums.sum(axis=3), 0))
    upper = {
        pair: lax.complex(totals[..., 2 * i], totals[..., 2 * i + 1])
        for i, pair in enumerate(pairs)
    }
    entries, positions = (
        {(q, p): x.conj() for (p, q), x in upper.items()} | upper,
        range(pairs[-1][0] + 1),
    )
    return jnp.stack(
        [jnp.stack([entries[p, q] for q in positions], axis=2) for p in positions], axis=2
    )
