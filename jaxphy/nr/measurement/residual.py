"""What a channel leaves unexplained on the DM-RS symbols: noise, interference and leakage."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.dispatch import Implementation, dispatch
from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.grid.low_papr import low_papr_tables
from jaxphy.nr.grid.numerology import MAX_PRB, MAX_SLOT_NUMBER, SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.pilots import sequence_masks
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.kernel import describe_groups, describe_layers, kernel_obstacle
from jaxphy.nr.slot.parts import Part, stage, sum_parts
from jaxphy.nr.slot.pilots import pick_symbols, sent_pilots, shows_noise
from jaxphy.nr.tracking.channel import Channel
from pallas_kernels.shared.residual_sums import ANTENNA_PAIRS, LEAKING_DISTANCES, SET_SIZE
from pallas_kernels.shared.transforms import batchable


class Residual(NamedTuple):
    """Sums over each group's elements that show the noise."""

    power: Float32[Array, "group antenna"]
    products: Complex64[Array, "group set pair"]  # within sets of antennas, padded with silent ones
    # Over the antennas too, of what the pilots would leak from within their PRB:
    leak_match: Float32[Array, " group"]
    leak_energy: Float32[Array, " group"]


def unexplained(
    part: Part, rx_grid: Array, channel: Channel
) -> tuple[Complex64[Array, "antenna dmrs subcarrier"], Complex64[Array, "antenna layer dmrs _"]]:
    """The residual on `Slot.dmrs_symbols`, or zero on data; and what each layer's pilots add."""
    symbols = part.slot.dmrs_symbols[0]
    expected = channel.on(part, symbols) * sent_pilots(part)
    residual = pick_symbols(part, part.read(rx_grid), symbols) - expected.sum(axis=1)
    return jnp.where(shows_noise(part), residual, 0), expected


@functools.partial(jax.jit, static_argnums=0)
def measure_residual(
    implementation: Implementation, slot: Slot, rx_grid: Array, channel: Channel, rotation: Array
) -> Residual:
    """`rotation` is each layer's frequency offset, in turns per symbol."""
    operands = slot, rx_grid, channel, lax.stop_gradient(rotation)
    obstacle = kernel_obstacle(slot, channel.h, rx_grid)
    sums = dispatch(
        implementation, *operands, xla=_with_xla, kernel=_with_kernel, obstacle=obstacle
    )
    match, energy = sums.leak_match / slot.symbol_period, sums.leak_energy / slot.symbol_period**2
    return sums._replace(leak_match=match, leak_energy=energy)


def num_samples(slot: Slot) -> Float32[Array, " group"]:
    """At each antenna."""
    return jnp.maximum(slot.rows.num_prb * slot.dmrs_per_prb, 1).astype(jnp.float32)


def mean_residual(slot: Slot, residual: Residual) -> Float32[Array, " group"]:
    return residual.power.mean(axis=1) / num_samples(slot)


@stage
def _with_xla(slot: Slot, rx_grid: Array, channel: Channel, offsets: Array) -> Residual:
    def add_up(part: Part) -> Residual:
        residual, expected = unexplained(part, rx_grid, channel)
        power = squared_magnitude(residual).sum(axis=1)
        # The rest only leads to decisions.
        residual, expected = lax.stop_gradient((residual, expected))
        padded = jnp.pad(residual, [(0, -len(residual) % SET_SIZE), (0, 0), (0, 0)])
        sets = padded.reshape(-1, SET_SIZE, *residual.shape[1:])
        products = [
            (sets[:, one] * sets[:, other].conj()).sum(axis=1) for one, other in ANTENNA_PAIRS
        ]
        leaked = _leaked(part, jnp.sum(part.spread(offsets)[:, None] * expected, axis=1))
        of_leaks = (residual * leaked.conj()).real, squared_magnitude(leaked)
        sums = power, jnp.stack(products, axis=1), *(x.sum(axis=(0, 1)) for x in of_leaks)
        return Residual(*map(part.total, sums))

    return sum_parts(slot, add_up)


def _leaked(part: Part, weighted: Array) -> Array:
    """To first order. `weighted` are pilots times their offsets."""

    def from_distance(distance: int) -> Array:
        source = part.subcarrier + distance
        within = (source >= 0) & (source < SUBCARRIERS_PER_PRB)
        return jnp.where(within, jnp.roll(weighted, -distance, axis=-1) / distance, 0)

    return jnp.where(shows_noise(part), sum(map(from_distance, LEAKING_DISTANCES)), 0)


def _with_kernel(slot: Slot, rx_grid: Array, channel: Channel, offsets: Array) -> Residual:
    from pallas_kernels.receiver import residual as kernel

    (h, weights, _), limits, comb = channel, slot.limits, slot.comb
    groups, layers = describe_groups(slot, len(h)), describe_layers(slot)
    plan = kernel.Plan(
        groups.table,
        layers.table,
        grid_subcarriers=SUBCARRIERS_PER_PRB * slot.placed.num_grid_prb,
        max_tasks=min(slot.max_prb, MAX_PRB) * limits.max_positions * limits.max_dmrs_length,
        pair_spacing=comb.pair_spacing,
        pilot_gap=comb.pilot_gap,
        transform_precoding=None if slot.may_precode and not slot.group else slot.may_precode,
        max_slot_number=MAX_SLOT_NUMBER,
        symbols_per_slot=limits.symbols_per_slot,
    )
    tables = jnp.asarray(sequence_masks()), low_papr_tables() if slot.may_precode else None
    inputs = kernel.Inputs(
        groups.rows, layers.rows, rx_grid, kernel.Channel(h, weights), offsets, *tables
    )
    sums = batchable(functools.partial(kernel.add_residual, plan))(inputs).sum(axis=1)
    power = sums[..., :SET_SIZE].reshape(len(sums), -1)[:, : len(h)]
    products = lax.complex(sums[..., SET_SIZE:-2:2], sums[..., SET_SIZE + 1 : -2 : 2])
    return Residual(power, products, *jnp.unstack(sums[..., -2:].sum(axis=1), axis=1))
