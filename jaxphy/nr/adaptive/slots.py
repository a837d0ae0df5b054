"""The adaptive estimator on one slot: a lone group, or each group of a schedule in turn."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float32

from jaxphy._core import checks
from jaxphy._core.batching import scratch
from jaxphy._core.branches import repeat
from jaxphy._core.dispatch import Implementation
from jaxphy._core.numerics import own_numerics
from jaxphy._core.phasors import TINY, larger_part
from jaxphy.nr.adaptive.beams import Layout
from jaxphy.nr.adaptive.evidence import Known
from jaxphy.nr.adaptive.group import GroupEstimate, Measured, estimate_group
from jaxphy.nr.adaptive.history import ArrayStatistics
from jaxphy.nr.adaptive.preview import Preview, preview
from jaxphy.nr.adaptive.result import AdaptiveEstimate, report
from jaxphy.nr.coding.packed import take
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import MAX_PRB
from jaxphy.nr.grid.received import count_prbs, cut_allocation, grid_shape
from jaxphy.nr.grid.rows import is_receivable
from jaxphy.nr.slot.geometry import Placed, Slot, leading
from jaxphy.nr.slot.parts import Part, count, whole
from jaxphy.nr.slot.schedule import Schedule
from pallas_kernels.shared.sizes import ceil_div

_AT_ONCE = 16  # groups, on anything but a CPU


@own_numerics
def estimate_slot(
    implementation: Implementation,
    rx_grid: Array,
    source: UeGroup | Schedule,
    origins: Array,
    spacing: Array,
    expected: Float32[Array, " ue"],
    layouts: Layout,
    history: ArrayStatistics,
) -> AdaptiveEstimate:
    known = Known(jax.tree.map(jnp.asarray, layouts), history)
    if isinstance(source, Schedule):
        slot = Slot.of(Placed(source, origins, grid_shape(rx_grid)[0], count_prbs(rx_grid)))
        valid, rx_grid = slot.valid & (spacing > 0), checks.as_complex(rx_grid)
        scale, peaks, unit = _to_unit_peak(_peaks(rx_grid))
        expected, slot = slot.to_layers(expected), slot if source.max_ues else _a_ue_a_layer(slot)
        seen = preview(implementation, slot, rx_grid * scale, peaks, expected)
        found = _each_group(implementation, slot, seen, known, unit)
    else:
        slot = Slot.of_allocation(source)
        valid = is_receivable(count_prbs(rx_grid), source, origins) & (spacing > 0)
        rx_grid = cut_allocation(rx_grid, source, grid_start_prb=origins)
        rx_grid, peaks, unit = _pilots_with_unit_peak(rx_grid, source.dmrs.symbols)
        seen = preview(implementation, slot, rx_grid, peaks, slot.to_layers(expected))
        unit, spacing = (jnp.where(valid, x, jnp.nan) for x in (unit, spacing))
        found = estimate_group(implementation, whole(slot), jnp.int32(0), seen, known, unit)
    return report(found, valid, spacing, source.extended_cp)


def _a_ue_a_layer(slot: Slot) -> Slot:
    """A schedule without an MCS does not say which layers belong together."""
    zeros = jnp.zeros_like(slot.layers.ue)
    ue = zeros + count(slot.limits.max_layers)
    layers = slot.layers._replace(ue=ue, place_in_ue=zeros, num_in_ue=zeros + 1)
    return slot.replace(layers=layers)


def _peaks(pilots: Array) -> Float32[Array, "... antenna"]:
    pilots = lax.stop_gradient(pilots)
    return jnp.where(jnp.isfinite(pilots), larger_part(pilots), 0).max((-2, -1))


def _to_unit_peak(peaks: Array) -> tuple[Float32[Array, ""], Array, Float32[Array, ""]]:
    """The preview works with variances, which have half of float32's range.

    Return the factor, the new peak of each antenna, and the old one of all.
    """
    peaks = lax.optimization_barrier(peaks)  # XLA would read the pilots again for `unit`.
    unit = peaks.max()
    scale = 1 / jnp.where(unit < TINY, 1, unit)
    return scale, peaks.reshape(-1, peaks.shape[-1]) * scale, unit


def _pilots_with_unit_peak(rx_grid: Array, symbols: Sequence[int]) -> tuple[Array, Array, Array]:
    """The grid's other symbols are left unset."""
    pilots = [rx_grid[:, symbol : symbol + 1] for symbol in symbols]
    scale, peaks, unit = _to_unit_peak(functools.reduce(jnp.maximum, map(_peaks, pilots)))
    scaled = scratch(rx_grid, rx_grid.shape, jnp.complex64)
    for symbol, values in zip(symbols, pilots, strict=True):
        scaled = lax.dynamic_update_slice_in_dim(scaled, values * scale, symbol, axis=1)
    return scaled, peaks, unit


def _each_group(
    implementation: Implementation, slot: Slot, seen: Preview, known: Known, unit: Array
) -> GroupEstimate:
    """Every group takes the room of the widest that the grid can hold."""
    num_rows, (num_cells, *_, width) = len(slot.place), seen.levelled.rx_grid.shape
    at_once = 1 if jax.default_backend() == "cpu" else min(_AT_ONCE, num_rows)
    # One trace serves both for the shapes and for the loop.
    of_row = jax.jit(jax.vmap(functools.partial(_of_row, implementation), (0, *[None] * 4)))
    operands = slot, seen, known, unit
    h, error_var, measured = jax.eval_shape(of_row, count(at_once), *operands)
    blank = GroupEstimate(
        jnp.zeros((num_cells, *h.shape[1:-1], width), jnp.complex64),
        jnp.zeros((num_cells, *error_var.shape[1:-1], width), jnp.float32),
        jax.tree.map(lambda x: jnp.zeros((num_rows, *x.shape[1:]), x.dtype), measured),
    )

    @own_numerics
    def step(index: Array, found: GroupEstimate, slot: Slot, *others: Array) -> GroupEstimate:
        ranks = jnp.cumsum(slot.rows.num_prb > 0, dtype=jnp.int32)
        # Past the end, the last group is taken again.
        wanted = jnp.minimum(at_once * index + count(at_once), ranks[-1] - 1)
        rows = (ranks <= wanted[:, None]).sum(axis=1, dtype=jnp.int32)
        return lax.scan(
            functools.partial(_store, slot), found, (rows, of_row(rows, slot, *others))
        )[0]

    num_steps = ceil_div((slot.rows.num_prb > 0).sum(dtype=jnp.int32), at_once)
    found = repeat(num_steps, ceil_div(num_rows, at_once), step, blank, *operands)
    return found._replace(measured=_only_in_use(slot, found.measured))


def _part(slot: Slot, row: Array) -> Part:
    room = min(slot.placed.num_grid_prb, MAX_PRB)
    part = Part.of(slot, take(slot.place, row), room, count(len(slot.place)) == row)
    return part._replace(overhangs=True)


def _of_row(
    implementation: Implementation, row: Array, slot: Slot, seen: Preview, known: Known, unit: Array
) -> GroupEstimate:
    first_layer = count(slot.limits.max_layers) - take(slot.layers.place_in_ue, row)
    own = jax.tree.map(lambda x: take(x, row, first_layer), known.history)
    known = known._replace(history=own)
    return estimate_group(implementation, _part(slot, row), row, seen, known, unit)


def _store(
    slot: Slot, found: GroupEstimate, new: tuple[Array, GroupEstimate]
) -> tuple[GroupEstimate, None]:
    row, (h, error_var, measured) = new
    part, in_use = _part(slot, row), take(slot.layers.in_use, row)[:, None, None]
    return GroupEstimate(
        part.write(found.h, jnp.where(in_use, h, 0)),
        part.write(found.error_var, jnp.where(in_use, error_var, 0)),
        jax.tree.map(lambda x, y: x.at[row].set(y), found.measured, measured),
    ), None


def _only_in_use(slot: Slot, measured: Measured) -> Measured:
    noise_var, trusted, *of_layers = measured
    in_use = slot.layers.in_use
    return Measured(
        jnp.where(in_use[:, :1], noise_var, 0),
        trusted | ~in_use[:, 0],
        *jax.tree.map(lambda x: jnp.where(leading(in_use, x), x, 0), of_layers),
    )
