"""A group's noise, and which of its UEs are there, from what each layer found by itself."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jaxtyping import Array, Bool, Float32

from jaxphy._core.phasors import TINY
from jaxphy.nr.grid.dmrs import comb_of
from jaxphy.nr.grid.group import UeGroup, layers_of_ues, sum_over_ues
from jaxphy.nr.grid.identities import sequence_labels
from pallas_kernels.delay_profile import MAX_SNAPSHOTS, WINDOW_PRB, Findings

_LEAST_SHARE = 1e-2  # of a layer's noise that is left when other sequences are taken off
_FALSE_ALARMS = 2e-5  # at one delay. Many are tried, and the whole stays below 1e-3.
_GATHERED = 0.15  # of the noise on a pilot, with one snapshot. Fitted, as its fall with more is.
# By the window's PRBs: up to this much of the other code's power can pass for a layer's own.
_LEAKS = {1: 1e-3, 2: 1e-4, 3: 1e-5, 4: 1e-5}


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
    known = _add_layers(layers.neighbours() & ~_same(layers.sequence), found.power[None, :])
    white = boost * length * found.noise_var
    white = jnp.maximum(white - boost * known, _LEAST_SHARE * white)
    count = jnp.maximum(_add_layers(layers.in_use, jnp.float32(1)), 1)
    unlisted = _add_layers(layers.in_use & ~has_partner(layers), found.other_power)
    return _add_layers(layers.in_use, white) / count + unlisted


def has_partner(layers: Layers) -> Bool[Array, " layer"]:
    """Whether the port on the other frequency code is listed."""
    partners = _differ_only_in(layers.frequency_code, layers.time_code, layers)
    return _add_layers(partners, jnp.float32(1)) > 0


def time_partners(layers: Layers) -> Bool[Array, "layer layer"]:
    return _differ_only_in(layers.time_code, layers.frequency_code, layers)


def _differ_only_in(code: Array, other_code: Array, layers: Layers) -> Bool[Array, "layer layer"]:
    return layers.neighbours() & _same(layers.sequence) & _same(other_code) & ~_same(code)


def _same(values: Array) -> Bool[Array, "layer layer"]:
    return values[:, None] == values[None, :]


def _add_layers(mask: Array, values: Array) -> Array:
    """Over the last axis, in plain sums: XLA would launch a kernel for each reduction."""
    return functools.reduce(jnp.add, jnp.unstack(jnp.where(mask, values, 0), axis=-1))


class Ues(NamedTuple):
    power: Float32[Array, " ue"]
    detected: Bool[Array, " ue"]


def judge_ues(found: Findings, group: UeGroup, num_antennas: int) -> Ues:
    size = min(group.prg_size or WINDOW_PRB, group.num_prb)
    # A last window that slides back shares its noise with the one before.
    num_windows = group.num_prb // size
    count = min(num_antennas * len(group.dmrs.positions) * num_windows, MAX_SNAPSHOTS)
    counts = count * np.array(layers_of_ues(group))
    num_pilots = comb_of(group.dmrs).pilots_per_prb * size
    least = np.array([_least_snr(n, num_pilots) for n in counts.tolist()], np.float32)
    power, noise, other = (
        sum_over_ues(x, group) for x in (found.power, found.noise_var, found.other_power)
    )
    # A profile gathers where the noise happens to be strong, which makes a faint UE read high.
    gathered = (_GATHERED * counts**-0.65).astype(np.float32) * noise
    unit = lax.stop_gradient(1 / jnp.maximum(power + gathered, TINY))
    own, both = (power * unit) ** 2, (power * unit) ** 2 + (gathered * unit) ** 2
    return Ues(power * (own / (both + 1e-12)), power > least * noise + _LEAKS[size] * other)


@functools.cache
def _least_snr(num_snapshots: int, num_pilots: int) -> float:
    """An F-test of the power at a delay against the noise, which a quarter of the delays show."""
    ratio = scipy.special.fdtri(
        2 * num_snapshots, num_snapshots * num_pilots / 2, 1 - _FALSE_ALARMS
    )
    return 2 * (ratio - 1) / num_pilots
