"""A schedule's channel, from an estimator's form on each cell's carrier to the receiver's."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.grid.received import grid_shape
from jaxphy.nr.link.estimators import as_function, kind_of, run_estimator, trust_of
from jaxphy.nr.link.hearing import Estimate, Heard, Sounded, settle
from jaxphy.nr.slot.geometry import Placed, Slot
from jaxphy.nr.slot.parts import map_parts, stage, whole
from jaxphy.nr.slot.rules import check_apart, shares_prbs
from jaxphy.nr.slot.schedule import Schedule, columns_of


def check_carriers(name: str, h: Any, rx_grid: Any, schedule: Schedule, times: int) -> Any:
    """Return complex64. Beside 14 symbols, it may have 1 or `times`."""
    shape, h = grid_shape(rx_grid), checks.array(name, h)
    wanted = (*shape[-4:-2], schedule.max_layers, SYMBOLS_PER_SLOT, shape[-1])
    if h.shape[-5:] not in [(*wanted[:3], x, wanted[4]) for x in (1, times, SYMBOLS_PER_SLOT)]:
        raise ValueError(
            f"{name} must be [..., cell, antenna, layer, symbol, subcarrier] = {wanted}, or have "
            f"{times} in the place of 14, got shape {h.shape}"
        )
    return h.astype(np.complex64)


@functools.partial(jax.jit, static_argnames="at_positions")
def pack(placed: Placed, h: Array, error_var: Array | None, at_positions: bool) -> Any:
    """Both with the groups end to end. `error_var` is `[..., group, layer]`."""

    def of_one(h: Array, error_var: Any, source: Schedule, origins: Array) -> Any:
        slot = Slot.of(placed.replace(source=source, origins=origins))
        errors = None if error_var is None else whole(slot).spread(error_var)[None, :, None]
        return _pack(slot, h, times=h.shape[-2] if at_positions else SYMBOLS_PER_SLOT), errors

    return map_batch_axes(
        of_one,
        h=(h, h.shape[:-5]),
        error_var=(error_var, () if error_var is None else error_var.shape[:-2]),
        **placed.batches,
    )


def hear_schedule(
    sounded: Sounded, placed: Placed, estimator: Any, spacing: Array, noise_var: Array | None
) -> Heard:
    """With an estimator other than the default. `placed` is as it was given."""
    schedule, rx_grid = placed.source, sounded.sounding.rx_grid
    assert isinstance(schedule, Schedule)
    if checks.is_traced(schedule, placed.origins) and (places := sounded.placed.places):
        # An estimator could spoil a valid group that a wrong one overlaps.
        schedule = schedule.replace(
            num_prb=jnp.where(places.valid, sounded.placed.source.num_prb, 0)
        )
    way = sounded.settings.implementation
    function = as_function(estimator, schedule, placed.origins, spacing, None, way)
    check = functools.partial(_check_result, placed, rx_grid)
    result, estimate = run_estimator(estimator, function, check, rx_grid, placed, noise_var)
    if estimate.h.shape[-2] != SYMBOLS_PER_SLOT:
        sounded = _without_mini_slots(sounded, schedule)
    return settle(sounded, spacing, noise_var, estimate, kind_of(result, estimate))


def _check_result(placed: Placed, rx_grid: Array, result: Any) -> Estimate:
    schedule = placed.source
    assert isinstance(schedule, Schedule)
    times, sizes = schedule.max_positions, (schedule.table.shape[-2], schedule.max_layers)
    h = check_carriers("the estimator's h", getattr(result, "h", result), rx_grid, schedule, times)
    error_var, noise_var = (
        _of_groups(name, getattr(result, name, None), shape)
        for name, shape in (("error_var", sizes), ("noise_var", sizes[:1]))
    )
    h, error_var = pack(placed, h, error_var, h.shape[-2] == times)
    return Estimate(h, error_var, noise_var, *trust_of(result))


def _of_groups(name: str, given: Any, shape: tuple[int, ...]) -> Any:
    if given is None:
        return None
    values = checks.variances(name, given)
    if values.ndim and values.shape[-len(shape) :] != shape:
        raise ValueError(
            f"the estimator's {name} must be one value, or end in {shape} like that of "
            f"estimate_schedule, got shape {values.shape}"
        )
    return jnp.broadcast_to(values, values.shape or shape)


def _without_mini_slots(sounded: Sounded, schedule: Schedule) -> Sounded:
    """An estimate at the positions has one place for two groups on the same PRBs."""
    rows, places = columns_of(schedule), sounded.placed.places
    assert places
    if not checks.is_traced(schedule):
        check_apart(rows, by_symbol=False)
        return sounded
    places = places._replace(valid=places.valid & ~shares_prbs(rows))
    return sounded.replace(placed=sounded.placed.replace(places=places))


@stage
def _pack(slot: Slot, h: Array, times: int) -> Array:
    h = jnp.broadcast_to(h, (*h.shape[:3], times, h.shape[-1]))
    return map_parts(slot, lambda part: part.read(h).reshape(*h.shape[1:4], -1))
