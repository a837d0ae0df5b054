"""A UE's delay profile and noise, from its despread pilots.

The profile covers every delay that the comb can show. A port on another cyclic shift, listed or
not, is a further group of echoes in it. Powers are relative to the mean of the pilots. The
constants were fitted on simulated slots.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float32, Int32

from jaxphy._core.dispatch import Implementation
from jaxphy._core.phasors import phasor
from jaxphy.nr.adaptive.inverse import invert
from jaxphy.nr.auto.design import MACHINE
from jaxphy.nr.srs import owners
from jaxphy.nr.srs.clusters import find_clusters, likelihood
from jaxphy.nr.srs.homes import Homes, divide, near_homes, soft_step
from jaxphy.nr.srs.windows import Band
from pallas_kernels.shared import delay_profile as method
from pallas_kernels.shared.delay_profile import Evidence, Profile, Response

NUM_BLOCKS = 48  # of cells, among which the quietest show the noise
_LOADING = 1e-5  # of a covariance's largest eigenvalue. With less, float32 cannot invert it.
_LEAST_NOISE = 1e-7
_ANCHOR = 2.0  # standard deviations of the noise that a path must outweigh to move a cluster
# In standard deviations of the noise: the excess that a likely and an unlikely cell must show.
_LIKELY_EXCESS, _UNLIKELY_EXCESS = 2.0, 5.0
_SEED = 0.01  # of the noise. A cell without any power could never gain some.
_FIRST_NOISE_IF_CROWDED = 2e-3  # of the spectrum's floor
_MOST_NOISE_IF_FILLED = 0.01


class Observed(NamedTuple):
    """Means over a UE's antennas, ports and hops."""

    spectrum: Float32[Array, " cell"]
    covariance: Float32[Array, "tap tap"] | None  # of a folded window, unless the band is wide
    num_spectra: Float32[Array, ""]
    num_windows: Float32[Array, ""]
    homes: Homes


class Learned(NamedTuple):
    powers: Float32[Array, " cell"]
    bins: Int32[Array, " cell"]  # of `Band.bins`
    claim: owners.Claim
    noise_var: Float32[Array, ""]
    loading: Float32[Array, ""]  # to add to it before inverting


def learn(band: Band, seen: Observed, implementation: Implementation) -> Learned:
    count, homes = seen.num_spectra, seen.homes
    noise_var = noise_floor(band.segment, seen.spectrum, count)
    certain = _excess(seen.spectrum, noise_var, count, jnp.float32(0))
    anchor = _ANCHOR * noise_var * lax.rsqrt(count) / band.segment
    division = divide(band.comb, band.delays(jnp.float32(0)), homes)
    clusters = find_clusters(band, certain, homes, division, anchor)
    likely = likelihood(clusters)
    powers = _excess(seen.spectrum, noise_var, count, likely)
    if not band.is_wide:
        near = near_homes(homes, division)
        powers, noise_var = _sharpen(band, seen, powers, noise_var, likely, near, implementation)
        clusters = find_clusters(band, powers, homes, division, anchor)
    claim = owners.claim(band, clusters, division, powers, anchor)
    bins = band.bins(homes.delay[0])
    return Learned(powers, bins, claim, noise_var, _loading(band, seen.spectrum))


def is_crowded(band: Band, homes: Homes) -> Bool[Array, ""]:
    """Whether the ports have so few pilots each that the spectrum runs them together."""
    return 4 * homes.num_ports > band.num_taps


def _loading(band: Band, spectrum: Array) -> Array:
    """Paths that a window cannot resolve add up in one eigenvalue."""
    return 2 * _LOADING * spectrum.reshape(band.num_taps // 2, -1).mean(axis=1).max()


def noise_floor(segment: int, spectrum: Array, count: Array) -> Array:
    """The mean of the blocks of cells that are about as quiet as the quietest."""
    blocks = jnp.maximum(spectrum.reshape(NUM_BLOCKS, -1).mean(axis=1), _LEAST_NOISE)
    deviation = lax.rsqrt(count * (1 + segment / (2 * NUM_BLOCKS)))
    floor = blocks.min()
    for width in (4.0, 2.5):
        floor = jnp.mean(blocks, where=blocks <= floor * jnp.exp(width * deviation))
    return floor


def _excess(spectrum: Array, noise_var: Array, count: Array, likely: Array) -> Array:
    """The power that stands out from the noise, which it must do further where it is unlikely."""
    excess = jnp.maximum(spectrum - noise_var, 0)
    threshold = (_UNLIKELY_EXCESS + (_LIKELY_EXCESS - _UNLIKELY_EXCESS) * likely) * lax.rsqrt(count)
    # The mean of few powers has a long tail.
    least = noise_var * threshold * (1 + 0.3 * threshold)
    # Without the barrier, XLA would find this again for each cyclic shift.
    return lax.optimization_barrier(excess * soft_step(excess / least, 4) / len(spectrum))


def _sharpen(
    band: Band,
    seen: Observed,
    powers: Array,
    noise_var: Array,
    likely: Array,
    near: Array,
    implementation: Implementation,
) -> tuple[Array, Array]:
    """The default estimator's rounds, which resolve paths that the spectrum blurs."""
    covariance = seen.covariance
    assert covariance is not None
    crowded = is_crowded(band, seen.homes)
    powers += _SEED * likely * noise_var / band.num_cells
    powers = jnp.where(crowded, seen.spectrum * near / near.sum(), powers)
    noise_var = jnp.full_like(powers, jnp.where(crowded, _FIRST_NOISE_IF_CROWDED, 1) * noise_var)
    likely = jnp.where(crowded, jnp.maximum(likely, near), likely)
    # Ports with about one pilot each look just like noise.
    is_filled = 4 * seen.homes.num_ports >= 3 * band.num_taps
    limit = jnp.where(is_filled, jnp.float32(_MOST_NOISE_IF_FILLED), np.inf)
    evidence = Evidence(seen.num_windows, jnp.float32(band.num_taps // 2), None, limit)
    learner = method.Learner(MACHINE, evidence, likely)

    waves = phasor(band.tap_distances().astype(jnp.float32)[:, None] * band.delays(jnp.float32(0)))
    responses = math.sqrt(2) * jnp.stack([waves.real, waves.imag], 1).reshape(band.num_taps, -1)
    identity, loading = jnp.eye(band.num_taps, dtype=jnp.float32), _loading(band, seen.spectrum)

    def improve(index: Array, old: Profile) -> Profile:
        diagonal = method.SHARPENING * old.noise_var[0] + loading
        model = (responses * old.powers) @ responses.T + diagonal * identity
        filters = invert(model, implementation) @ responses
        heard, expected, gain = (
            jnp.sum(filters * x, axis=0) for x in (covariance @ filters, responses, filters)
        )
        return learner.improve(index, old, Response(heard, expected - loading * gain, gain))

    last = lax.fori_loop(0, method.NUM_ROUNDS, improve, Profile(powers, noise_var, powers))
    return last.powers, last.noise_var[0]
