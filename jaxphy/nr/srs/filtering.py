"""From the grid to the channel and the reports, for the UEs of one kind."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.dispatch import Implementation
from jaxphy._core.fourier import fft
from jaxphy._core.numerics import own_numerics
from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.srs import evenness, interference, levelling, profile, wiener, windows
from jaxphy.nr.srs.combining import combine
from jaxphy.nr.srs.homes import Homes
from jaxphy.nr.srs.kinds import Kind
from jaxphy.nr.srs.layout import Layout
from jaxphy.nr.srs.signal import Despreader
from jaxphy.nr.srs.sums import sums
from jaxphy.nr.srs.windows import Band

_FALSE_ALARMS = 2e-4  # over all of a UE's delays
_HIDDEN = 1.5  # paths at the level of the noise go unseen in one window. Fitted.
_MIDDLE = SUBCARRIERS_PER_PRB // 2
_LEAK = 3e-4  # Up to this much of the other ports' power can pass for a UE's own.
_ABOVE_ERROR = 2.0  # An estimate of that many times its error's power is no leak.
_MOST_TAKEN_UP = 0.5  # Echoes that fill more of a window leave too little to measure the noise.
_MOST_DOUBT = 0.6  # against the error. What is in doubt is either all lost or not at all.
_LEAST_TRUSTED_NOISE = 2e-5  # of the pilots' power. Less is lost in float32's rounding.


class OfPorts(NamedTuple):
    h: Complex64[Array, "antenna port subcarrier"]
    error_var: Float32[Array, "1 port subcarrier"]
    sounded: Bool[Array, "1 port subcarrier"]


class OfUes(NamedTuple):
    rsrp: Float32[Array, " ue"]
    noise_var: Float32[Array, " ue"]
    noise_trusted: Bool[Array, " ue"]
    snr: Float32[Array, " ue"]
    delay: Float32[Array, " ue"]  # in turns per subcarrier
    detected: Bool[Array, " ue"]


class _Designed(NamedTuple):
    """For a UE. Powers are in the units of its spectrum."""

    weights: Array
    error_var: Array
    power: Array  # of its profile
    lost: Array  # the part of that which the filter misses
    noise_var: Array  # on a despread pilot
    noise_trusted: Array
    delay: Array
    others: Array  # the power of the other ports on its sequence
    peak: Array  # of the spectrum on its own delays, or 0 if they pass for another's tail
    doubt: Array
    stray: Array
    passed: levelling.Passed
    whitening: wiener.Whitening


@own_numerics
def estimate_kind(
    kind: Kind,
    despreader: Despreader,
    layout: Layout,
    homes: Homes,
    implementation: Implementation,
) -> tuple[OfPorts, OfUes]:
    band, hops, to_ports = kind.band, kind.symbols_of_hops, kind.to_ports
    pilots, peak, noise_gain, missed, levels = combine(kind, despreader, homes)
    unit, num_antennas = to_ports(1 / peak)[:, None, None, None], pilots.shape[1]
    folded = windows.fold(band, pilots, slice(None)) * unit[..., None]

    count = (num_antennas * len(hops) * kind.num_ports).astype(np.float32)
    num_spectra = count * band.num_spectra(num_antennas)
    cells = fft(windows.segments(band, pilots * unit), band.num_cells)
    num_segments = len(hops) * band.num_spectra(num_antennas)
    levels = levels or levelling.level(kind, cells, band.segment, num_segments)
    amplitude = to_ports(levels.amplitude)
    cells *= amplitude[..., None, None, None]
    spectra = squared_magnitude(cells).mean(axis=1)
    shared = interference.shared_part(
        kind.mean_over_ports(interference.likeness(band, cells, spectra)),
        num_antennas,
        band.segment * num_segments,
    )
    independent = interference.independent_part(shared, num_antennas)
    seen = profile.Observed(
        kind.mean_over_ports(spectra.mean(axis=(1, 2))),
        None if band.is_wide else kind.mean_over_ports(jax.vmap(_covariance)(folded, amplitude)),
        independent * num_spectra,
        independent * count * (band.num_pilots / band.num_taps),
        homes,
    )
    found = jax.vmap(functools.partial(_design, band, implementation))(seen)
    window, offset, sounded = _locate(kind, layout, despreader.num_subcarriers)
    h = wiener.estimate(folded, to_ports(found.weights), window, offset, sounded)

    power, kept = found.power, None
    if not band.is_wide:  # The rounds find the profile's shape better than its size.
        kept = squared_magnitude(h[..., _MIDDLE::SUBCARRIERS_PER_PRB] * amplitude.T[..., None])
        num_prb = len(hops) * band.comb * band.num_pilots // SUBCARRIERS_PER_PRB
        kept = kind.mean_over_ports(kept.sum(axis=2).T) / num_prb
        power = kept.mean(axis=1) + found.lost
    is_sent = kind.max_over_ports(layout.is_sent[:, 0])
    power = jnp.where(is_sent, power, 0)
    detected = _is_detected(
        band, found, power, _least_peak(band, num_spectra, num_antennas, shared)
    )

    restored = levelling.restore(kind, levels, cells, num_segments, found.passed, kept)
    rsrp = power * restored.signal
    noise_var = found.noise_var / (noise_gain * kind.num_ports.astype(np.float32))
    noise_var *= restored.noise
    is_even = evenness.is_even(kind, pilots, 1 / peak, levels, found.whitening, shared)

    # A UE that is not where it was looked for may be the power that nobody owns.
    doubt = (found.doubt + jnp.where(detected, 0, found.stray)) * restored.signal
    of_distances = found.error_var * restored.error[:, None] + (missed * restored.signal)[:, None]
    errors = jnp.take_along_axis(to_ports(of_distances), abs(offset), axis=1, mode="clip")
    errors = jnp.where(sounded, errors, to_ports(rsrp)[:, None]) + to_ports(doubt)[:, None]
    error_var = jnp.where(to_ports(is_sent)[:, None], errors * to_ports(peak)[:, None] ** 2, np.inf)
    gain = to_ports(restored.shrink * peak[:, None]).T[..., None]
    h = lax.complex(h.real * gain, h.imag * gain)
    return OfPorts(h, error_var[None], sounded[None]), OfUes(
        rsrp=rsrp * peak**2,
        noise_var=jnp.where(is_sent, noise_var * peak**2, 0),
        noise_trusted=found.noise_trusted & is_even & restored.is_sure & is_sent & detected,
        snr=rsrp / noise_var,
        delay=jnp.where(detected, found.delay, 0),
        detected=detected,
    )


def _covariance(
    folded: Float32[Array, "antenna window 2 tap"], amplitude: Float32[Array, " antenna"]
) -> Float32[Array, "tap tap"]:
    rows = (amplitude[:, None, None, None] * folded).reshape(-1, folded.shape[-1])
    return rows.T @ rows * (2 / len(rows))


def _design(band: Band, implementation: Implementation, seen: profile.Observed) -> _Designed:
    level = seen.spectrum.mean() + 1e-9
    spectrum, covariance = jax.tree.map(lambda x: x / level, (seen.spectrum, seen.covariance))
    seen = seen._replace(spectrum=spectrum, covariance=covariance)
    found = profile.learn(band, seen, implementation)
    count = seen.num_windows
    weights, error_var, whitening = wiener.design(band, found, count, implementation)
    is_measurable = (whitening.taken_up < _MOST_TAKEN_UP) & (found.noise_var > _LEAST_TRUSTED_NOISE)
    claim, homes = found.claim, seen.homes
    own, lost = claim.share * found.powers, error_var[: band.comb * band.num_taps // 2].mean()
    passed = own / (found.powers + found.noise_var / band.num_cells)
    power, moment, others, num_passed = sums(
        own, own * band.delays(homes.delay[0]), found.powers - own, passed
    )
    is_clear = claim.is_clear & (claim.doubt < _MOST_DOUBT * lost)
    return _Designed(
        weights,
        (error_var + _HIDDEN * found.noise_var * lax.rsqrt(count) / band.num_taps) * level,
        power * level,
        lost * level,
        found.noise_var * level,
        is_measurable & ~profile.is_crowded(band, homes) & is_clear,
        moment / (power + 1e-12),
        others * level,
        jnp.max(claim.share * spectrum) * claim.is_present * level,
        claim.doubt * level,
        claim.stray * level,
        levelling.Passed(
            passed,
            num_passed * found.noise_var * level,
            1 + num_passed * band.segment / (2 * band.num_cells),  # A taper leaves half.
            jnp.minimum(lost / (power + 1e-12), 1),
        ),
        whitening._replace(floor=whitening.floor * level),
    )


def _locate(kind: Kind, layout: Layout, num_subcarriers: int) -> tuple[Array, Array, Array]:
    """`windows.locate` over all hops, and whether any covers it, for each port and subcarrier."""
    band, subcarrier = kind.band, jnp.arange(num_subcarriers, dtype=jnp.int32)
    hop = jnp.full((len(kind.ports), num_subcarriers), -1, jnp.int32)
    place = jnp.zeros_like(hop)
    for index, (symbol, *_) in enumerate(kind.symbols_of_hops):
        own = subcarrier - SUBCARRIERS_PER_PRB * layout.first_prb[:, symbol, None]
        inside = layout.is_sent[:, :1] & (own >= 0) & (own < band.comb * band.num_pilots)
        hop, place = jnp.where(inside, index, hop), jnp.where(inside, own, place)
    window, offset = windows.locate(band, place - layout.comb_offset)
    return len(band.window_starts) * jnp.maximum(hop, 0) + window, offset, hop >= 0


def _least_peak(band: Band, count: np.ndarray, num_antennas: int, shared: Array) -> Array:
    """An F-test of the power at a delay against the noise, which a quarter of the delays show."""
    counts = np.stack([count, count / num_antennas]).astype(np.float64)
    level = 1 - _FALSE_ALARMS / band.segment
    of_all, of_one = scipy.special.fdtri(2 * counts, counts * band.segment / 2, level).astype("f4")
    return of_all + shared * (of_one - of_all)


def _is_detected(band: Band, found: _Designed, power: Array, least_peak: Array) -> Array:
    detected = (found.peak > least_peak * found.noise_var) & (power > _LEAK * found.others)
    if band.is_wide:
        return detected
    # With few pilots the peak may be a neighbour's flank, which the filter leaves out.
    of_peak = (least_peak - 1) * found.noise_var / band.segment
    return detected & (power - found.lost > jnp.minimum(of_peak, _ABOVE_ERROR * found.lost))
