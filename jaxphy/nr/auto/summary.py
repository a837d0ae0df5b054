"""Each group's noise and each UE's power, from what the layers' designs found."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float32, Int32

from jaxphy._core.phasors import TINY
from jaxphy.nr.auto.filtering import Filtered, errors_on_subcarriers, mean_errors, snapshot_windows
from jaxphy.nr.auto.findings import group_noise, stands_out
from jaxphy.nr.auto.trust import Trust, judge_variances
from jaxphy.nr.grid.dmrs import Comb
from jaxphy.nr.slot.geometry import Layers, Slot
from pallas_kernels.shared.delay_profile import MAX_SNAPSHOTS, Findings
from pallas_kernels.shared.schedule_table import Columns

_GATHERED = 0.15  # of the noise on a pilot, with one snapshot. Fitted, as its fall with more is.


class Summary(NamedTuple):
    """Layers that are not in use have zeros."""

    found: Findings
    error_var: Float32[Array, "group layer"]
    noise_var: Float32[Array, " group"]
    trust: Trust
    num_snapshots: Int32[Array, "group 1"]
    snapshot_prb: Int32[Array, "group 1"]


def summarise_slot(
    slot: Slot, filtered: Filtered
) -> tuple[Summary, Float32[Array, "layer subcarrier"]]:
    """With the error on each subcarrier."""
    h, errors, found, _ = filtered
    spread = errors_on_subcarriers(slot, errors)
    # One group's mean comes from the launch that spreads its errors.
    mean = spread.mean(axis=1)[None] if slot.group else mean_errors(slot.rows, errors)
    return summarise(slot.rows, slot.layers, slot.comb, mean, found, len(h)), spread


def summarise(
    rows: Columns, layers: Layers, comb: Comb, error_var: Array, found: Findings, num_antennas: int
) -> Summary:
    found = Findings(*(jnp.where(layers.in_use, x, 0) for x in found))
    error_var = jnp.where(layers.in_use, error_var, 0)
    boost, length = (
        x.astype(jnp.float32) for x in (rows.num_cdm_groups_without_data, rows.dmrs_length)
    )
    num_prb, size, _, _ = (x[:, None] for x in snapshot_windows(rows))
    # A last window that slides back shares its noise with the one before, and does not count.
    per_window = num_antennas * rows.num_positions[:, None]
    count = jnp.minimum(per_window * (num_prb // size), MAX_SNAPSHOTS)
    judge = jax.vmap(judge_variances, (0, 0, 0, None, 0, 0))
    return Summary(
        found,
        error_var,
        jax.vmap(group_noise)(found, layers, boost, length),
        judge(found, error_var, layers, comb, count, size),
        count,
        size,
    )


def judge_ues(
    slot: Slot, summary: Summary
) -> tuple[Float32[Array, "group layer"], Bool[Array, "group layer"]]:
    """The power of each layer's UE, and whether that is detected."""
    counts = summary.num_snapshots * slot.layers.num_in_ue
    of_ues = Findings(*map(slot.sum_over_ue, summary.found))
    # A profile gathers where the noise happens to be strong, which makes a faint UE read high.
    power, gathered = (
        of_ues.power,
        _GATHERED * counts.astype(jnp.float32) ** -0.65 * of_ues.noise_var,
    )
    unit = lax.stop_gradient(1 / jnp.maximum(power + gathered, TINY))
    own, both = (power * unit) ** 2, (power * unit) ** 2 + (gathered * unit) ** 2
    return power * (own / (both + 1e-12)), stands_out(
        of_ues, slot.comb, counts, summary.snapshot_prb
    )
