"""A group's noise, and which of its UEs are there, from what each layer found by itself."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jaxtyping import Array, Bool, Float32

from jaxphy._core.phasors import TINY
from jaxphy.nr.grid.dmrs import Comb, comb_of
from jaxphy.nr.grid.group import UeGroup, layers_of_ues, sum_over_ues
from jaxphy.nr.grid.identities import sequence_labels
from jaxphy.nr.grid.numerology import MAX_LAYERS
from pallas_kernels.shared.delay_profile import MAX_SNAPSHOTS, WINDOW_PRB, Findings

_LEAST_SHARE = 1e-2  # of a layer's noise that is left when other sequences are taken off
_FALSE_ALARMS = 2e-5  # at one delay. Many are tried, and the whole stays below 1e-3.
_GATHERED = 0.15  # of the noise on a pilot, with one snapshot. Fitted, as its fall with more is.
# By the window's PRBs: up to this much of the other code's power can pass for a layer's own.
_LEAKS = np.array([1e-3, 1e-4, 1e-5, 1e-5], np.float32)


class Layers(NamedTuple):
    """Arrays over a group's layers."""

    frequency_code: Array
    cdm_group: Array
    time_code: Array
    sequence: Array
    in_use: Array

    @classmethod
    def of(cls, group: UeGroup) -> "Layers":
        codes = comb_of(group.dmrs).split_ports(group.ports)
        sequence = sequence_labels(group.dmrs, group.n_id, group.n_scid)
        return cls(*codes, sequence, jnp.ones(group.num_layers, bool))

    def neighbours(self) -> Bool[Array, "layer layer"]:
        return _same(self.cdm_group) & self.in_use[None, :]


def group_noise(found: Findings, layers: Layers, boost: Any, length: Any) -> Float32[Array, ""]:
    """Noise and interference on an element of the grid. `boost` is the pilots' energy."""
    # To a layer, one with another sequence is white noise. The receiver knows better.
    white = boost * length * found.noise_var
    white = jnp.maximum(white - boost * other_sequences(found, layers), _LEAST_SHARE * white)
    count = jnp.maximum(_add_layers(layers.in_use, jnp.float32(1)), 1)
    unlisted = _add_layers(layers.in_use & ~has_partner(layers), found.other_power)
    return _add_layers(layers.in_use, white) / count + unlisted


def other_sequences(found: Findings, layers: Layers) -> Float32[Array, " layer"]:
    """The power of the listed layers that share a layer's comb, but not its sequence."""
    return _add_layers(layers.neighbours() & ~_same(layers.sequence), found.power[None, :])


def has_partner(layers: Layers) -> Bool[Array, " layer"]:
    """Whether the port on the other frequency code is listed."""
    return any_layer(_differ_only_in(layers.frequency_code, layers.time_code, layers))


def time_partners(layers: Layers) -> Bool[Array, "layer layer"]:
    return _differ_only_in(layers.time_code, layers.frequency_code, layers)


def _differ_only_in(code: Array, other_code: Array, layers: Layers) -> Bool[Array, "layer layer"]:
    return layers.neighbours() & _same(layers.sequence) & _same(other_code) & ~_same(code)


def _same(values: Array) -> Bool[Array, "layer layer"]:
    return values[:, None] == values[None, :]


def any_layer(mask: Array) -> Array:
    return _add_layers(mask, jnp.float32(1)) > 0


def _add_layers(mask: Array, values: Array) -> Array:
    """Over the last axis, in plain sums: XLA would launch a kernel for each reduction."""
    return functools.reduce(jnp.add, jnp.unstack(jnp.where(mask, values, 0), axis=-1))


class Ues(NamedTuple):
    power: Float32[Array, " ue"]
    detected: Bool[Array, " ue"]


def snapshots_of(group: UeGroup, num_antennas: int) -> tuple[int, int]:
    """How many each layer has, and their size in PRBs."""
    size = min(group.prg_size or WINDOW_PRB, group.num_prb)
    return num_snapshots(np, group.num_prb, size, num_antennas * len(group.dmrs.positions)), size


def judge_ues(found: Findings, group: UeGroup, num_antennas: int) -> Ues:
    count, size = snapshots_of(group, num_antennas)
    counts = count * np.array(layers_of_ues(group))
    of_ues = Findings(*(sum_over_ues(x, group) for x in found))
    # A profile gathers where the noise happens to be strong, which makes a faint UE read high.
    power, gathered = (
        of_ues.power,
        (_GATHERED * counts**-0.65).astype(np.float32) * of_ues.noise_var,
    )
    unit = lax.stop_gradient(1 / jnp.maximum(power + gathered, TINY))
    own, both = (power * unit) ** 2, (power * unit) ** 2 + (gathered * unit) ** 2
    detected = stands_out(np, of_ues, comb_of(group.dmrs), counts, size)
    return Ues(power * (own / (both + 1e-12)), detected)


def num_snapshots(xp: Any, num_prb: Any, size: Any, per_window: Any) -> Any:
    """A last window that slides back shares its noise with the one before, and does not count."""
    return xp.minimum(per_window * (num_prb // size), MAX_SNAPSHOTS)


def stands_out(xp: Any, found: Findings, comb: Comb, count: Any, size: Any) -> Array:
    """Whether there are pilots in `count` snapshots of `size` PRBs. With NumPy, both are static."""
    least = xp.asarray(_least_snrs(comb.pilots_per_prb))[size - 1, count - 1]
    return found.power > least * found.noise_var + xp.asarray(_LEAKS)[size - 1] * found.other_power


@functools.cache
def _least_snrs(pilots_per_prb: int) -> Float32[np.ndarray, "size count"]:
    """An F-test of the power at a delay against the noise, which a quarter of the delays show."""
    count = np.arange(1, MAX_LAYERS * MAX_SNAPSHOTS + 1)
    num_pilots = pilots_per_prb * np.arange(1, WINDOW_PRB + 1)[:, None]
    ratio = scipy.special.fdtri(2 * count, count * num_pilots / 2, 1 - _FALSE_ALARMS)
    return (2 * (ratio - 1) / num_pilots).astype(np.float32)
