"""The default estimator's result for a schedule, on the whole carriers."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxphy.nr.auto.filtering import Filtered, filter_with_xla, mean_errors
from jaxphy.nr.auto.findings import add_layers, stands_out
from jaxphy.nr.auto.summary import summarise
from jaxphy.nr.estimation.carriers import Carriers
from jaxphy.nr.estimation.scheduled_xla import ScheduleEstimate
from jaxphy.nr.grid.dmrs import COMBS
from jaxphy.nr.slot.geometry import layers_of
from jaxphy.nr.slot.schedule import Schedule, columns_of


class FilteredCarriers(NamedTuple):
    filtered: Filtered  # with `h` as in `ScheduleEstimate`
    overlapping: Array


def filter_carriers(
    rx_grid: Array, schedule: Schedule, origins: Array, into: Array | None
) -> FilteredCarriers:
    carriers = Carriers.of(rx_grid, schedule, origins)
    filtered, verdict = filter_with_xla(carriers.slot, rx_grid), carriers.verdict
    filtered = filtered._replace(h=carriers.join(filtered.h, into), valid=verdict.valid)
    return FilteredCarriers(filtered, verdict.overlapping)


def report(result: FilteredCarriers, schedule: Schedule, spacing: Array) -> ScheduleEstimate:
    (h, errors, found, valid), overlapping = result
    rows, comb = columns_of(schedule), COMBS[schedule.config_type]
    layers = layers_of(rows, comb)
    layers = layers._replace(in_use=layers.in_use & (valid & (rows.num_prb > 0))[:, None])
    summary = summarise(rows, layers, comb, mean_errors(rows, errors), found, h.shape[1])
    detected = stands_out(summary.found, comb, summary.num_snapshots, summary.snapshot_prb)
    power, moment = (add_layers(detected, x) for x in (found.power, found.power * found.delay))
    delay, delays = moment / jnp.where(power > 0, power, 1), jnp.where(detected, found.delay, 0)
    unless_valid = jnp.where(valid, jnp.float32(1), jnp.float32(np.nan))
    return ScheduleEstimate(
        h=h,
        delay=unless_valid * delay / spacing,
        valid=valid,
        overlapping=overlapping,
        noise_var=unless_valid * summary.noise_var,
        error_var=unless_valid[:, None] * summary.error_var,
        layer_delay=unless_valid[:, None] * delays / spacing,
        detected=detected,
        noise_trusted=summary.trust.noise & valid,
        error_trusted=summary.trust.error & valid,
        subcarrier_spacing=spacing,
    )
