"""A channel on samples, between the OFDM modulator and demodulator."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.phasors import fraction_of_product, phasor
from jaxphy.nr.channels.protocol import Link, Taps, check_time, renewed
from jaxphy.nr.channels.response import subcarrier_frequencies
from jaxphy.nr.channels.senders import (
    ChannelChoice,
    Sender,
    Senders,
    check_channel,
    count_antennas,
    has_functions,
    with_links,
)
from jaxphy.nr.channels.slots import add_noise, check_snr
from jaxphy.nr.channels.tap_sums import sum_in_turns
from jaxphy.nr.grid.carrier import Carrier, check_carrier, symbol_starts
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT, symbol_period
from pallas_kernels.shared.sizes import ceil_div, next_power_of_two

_MAX_SAMPLES = 2**23  # Their indices are exact in float32.
_MAX_PORTS = 64
_KNOTS_PER_FFT = 32  # Gains are straight between these.
_RINGING = 128  # Samples, after which the filter that delays by a fraction has died down.
_ECHO_SAMPLES_AT_ONCE = 2**21
_NOISE = 2**22  # Tells its key from the channel's.


def propagate(
    key: PRNGKeyArray,
    samples: ArrayLike,
    carrier: Carrier,
    channel: ChannelChoice,
    *,
    num_antennas: int | None = None,
    snr_db: ArrayLike = math.inf,
    time: ArrayLike = 0.0,
    ports_per_ue: Sequence[int] | None = None,
) -> Complex64[Array, "... antenna sample"]:
    """Send samples through a channel that changes from each to the next, and add noise.

    With the same key and time, it is the channel that `sample_channel` draws over the whole
    carrier. Here late echoes also spill into the next symbol, and shifts and phase noise into
    other subcarriers. Before and after the samples there is silence. Leading axes broadcast
    together.

    Args:
        key: Draws the channel, and with `time` the noise.
        samples: `[..., port, sample]` at the carrier's rate, as from `ofdm_modulate`.
        carrier: Gives that rate, and the band in which delays are exact.
        channel, num_antennas: As in `sample_channel`. A model must return `Taps`.
        snr_db: That of unit-energy symbols after `ofdm_demodulate`, on a channel of unit power.
        time: Of the middle of the first symbol, in seconds.
        ports_per_ue: How the ports divide among UEs. None is one UE, or with a list of channels
            an equal share for each.
    """
    key = checks.random_keys("key", key)
    check_carrier(carrier)
    samples = checks.array("samples", samples)
    if samples.ndim < 2 or not (0 < samples.shape[-2] <= _MAX_PORTS and samples.shape[-1] > 2):
        raise ValueError(
            f"samples must be complex [..., port, sample] with 1 to {_MAX_PORTS} ports, got "
            f"{samples.dtype} of shape {samples.shape}; for one port pass samples[..., None, :]"
        )
    checks.static_int("the length of samples", samples.shape[-1], 1, _MAX_SAMPLES)
    senders = check_channel(channel, _check_ports(ports_per_ue, samples.shape[-2], channel))
    run = _propagate_batch if has_functions(senders) else _compiled
    return run(
        carrier,
        count_antennas(num_antennas, senders),
        key,
        samples.astype(np.complex64),
        senders,
        check_time(time),
        check_snr(snr_db),
    )


def _check_ports(ports_per_ue: Any, num_ports: int, channel: Any) -> tuple[int, ...]:
    if ports_per_ue is None:
        num_ues = max(len(channel), 1) if isinstance(channel, list | tuple) else 1
        if num_ports % num_ues:
            raise ValueError(
                f"the {num_ports} ports of samples do not divide evenly among {num_ues} channels; "
                "pass ports_per_ue"
            )
        ports_per_ue = (num_ports // num_ues,) * num_ues
    counts = checks.static_ints("ports_per_ue", ports_per_ue, 1, _MAX_PORTS)
    if sum(counts) != num_ports:
        raise ValueError(f"ports_per_ue must add up to the {num_ports} of samples, got {counts}")
    return counts


def _propagate_batch(
    carrier: Carrier,
    num_antennas: int,
    key: PRNGKeyArray,
    samples: Array,
    senders: Senders,
    start: Array,
    snr_db: Array,
) -> Array:
    def of_one(key: PRNGKeyArray, samples: Array, senders: Senders, start: Array, snr: Any) -> Any:
        received = pass_samples(carrier, num_antennas, key, samples, senders, start)
        return add_noise(jax.random.fold_in(renewed(key, start), _NOISE), received, snr)

    return map_batch_axes(
        of_one,
        key=(key, key.shape),
        samples=(samples, samples.shape[:-2]),
        channel=(senders, senders[0].batch_shape),
        time=(start, start.shape[:-1]),
        snr_db=(snr_db, snr_db.shape),
    )


_compiled = jax.jit(_propagate_batch, static_argnums=(0, 1))


@jax.numpy_rank_promotion("allow")
def pass_samples(
    carrier: Carrier,
    num_antennas: int,
    key: PRNGKeyArray,
    samples: Complex64[Array, "port sample"],
    senders: Senders,
    start: Array,
) -> Complex64[Array, "antenna sample"]:
    length, stride = samples.shape[-1], carrier.fft_size // _KNOTS_PER_FFT
    num_strides = ceil_div(length, stride)
    knots = _seconds(carrier, stride * np.arange(num_strides + 1))
    frequencies = subcarrier_frequencies(carrier.num_prb, carrier.subcarrier_spacing)
    spectra = jnp.fft.fft(samples, _quick_length(max(length + 2 * _RINGING, num_strides * stride)))

    total = jnp.zeros((num_antennas, num_strides, stride), jnp.complex64)
    for sender, own_key, link in with_links(key, senders, num_antennas, start, knots, frequencies):
        taps = sender.draw(own_key, link)
        if not isinstance(taps, Taps):
            raise ValueError(
                "a channel that is only a frequency response cannot run in the time domain; use "
                "nr.PathChannel, or a function that returns nr.Taps"
            )
        turning = _oscillator(sender, own_key, link, taps, carrier, num_strides * stride)
        delays = (taps.delays + sender.own.timing_offset) * carrier.sample_rate
        own = spectra[link.first_port : link.first_port + link.num_ports]
        if link.first_port:
            # It waits for the sender before: on a CPU, two FFTs side by side can deadlock.
            own += 0 * total[0, 0, 0]
        total += _add_echoes(carrier, own, length, taps.gains, delays, turning)
    return total.reshape(num_antennas, -1)[:, :length]


def _seconds(carrier: Carrier, indices: np.ndarray) -> Float32[Array, " time"]:
    """From the middle of the first symbol."""
    middle = symbol_starts(carrier, 0, 1)[0] + (carrier.fft_size - 1) / 2
    return jnp.asarray(((indices - middle) / carrier.sample_rate).astype(np.float32))


def _quick_length(least: int) -> int:
    """For an FFT: a power of two, or three or five times one."""
    power = next_power_of_two(least)
    return min(size for size in (power, power // 4 * 3, power // 8 * 5) if size >= least)


def _oscillator(
    sender: Sender, key: PRNGKeyArray, link: Link, taps: Taps, carrier: Carrier, length: int
) -> Complex64[Array, "port stride sample"]:
    offset = taps.frequency_offset + sender.own.frequency_offset
    stride = carrier.fft_size // _KNOTS_PER_FFT
    within = np.arange(stride, dtype=np.float32) / np.float32(carrier.sample_rate)
    turning = phasor(link.turns(offset)[:, :-1, None]) * phasor(offset[:, None, None] * within)
    if sender.own.linewidth is None:
        return turning
    # The walk passes through the phases that `sample_channel` gives the symbols of a slot.
    step = symbol_period(carrier.extended_cp) / carrier.subcarrier_spacing
    pinned = sender.phase_noise(key, link, step, SYMBOLS_PER_SLOT)
    places = symbol_starts(carrier, 0, 1)[0] + carrier.fft_size // 2
    places = np.round(places + step * carrier.sample_rate * np.arange(SYMBOLS_PER_SLOT))
    walk = sender.phase_noise(key, link, 1 / carrier.sample_rate, max(length, int(places[-1]) + 1))
    gaps = pinned - walk[:, places.astype(np.int32)]
    every = jnp.arange(length, dtype=jnp.float32)
    pull = jax.vmap(lambda gap: jnp.interp(every, places.astype(np.float32), gap))(gaps)
    return turning * phasor((walk[:, :length] + pull).reshape(turning.shape))


def _add_echoes(
    carrier: Carrier, spectra: Array, length: int, gains: Array, delays: Array, turning: Array
) -> Complex64[Array, "antenna stride sample"]:
    """`delays` are in samples."""
    num_ports, num_strides, stride = turning.shape
    share = np.arange(stride, dtype=np.complex64) / stride

    def of_some(gains: Array, delays: Array) -> Array:
        echoes = _delayed(carrier, spectra, length, delays)[..., : num_strides * stride]
        echoes = echoes.reshape(len(echoes), num_ports, -1, num_strides, stride)
        between = gains[..., :-1, None] + share * jnp.diff(gains)[..., None]
        return (turning * (between * echoes).sum(axis=2)).sum(axis=1)

    at_once = _ECHO_SAMPLES_AT_ONCE // (len(delays) * spectra.size)
    return sum_in_turns(of_some, gains, delays, at_once)


def _delayed(
    carrier: Carrier, spectra: Array, length: int, delays: Array
) -> Complex64[Array, "antenna port tap sample"]:
    size, delays = spectra.shape[-1], delays[..., None]
    bins = np.fft.fftfreq(size, 1 / size).round().astype(np.float32)
    # Between the band's two edges one phase fades into the other, which keeps the ringing short.
    edge = carrier.num_subcarriers / 2 / carrier.fft_size
    beyond = np.maximum(abs(bins) / size - edge, 0) / (1 - 2 * edge)
    alias = (np.sin(np.pi / 2 * beyond) ** 2).astype(np.complex64)
    whole = lax.stop_gradient(jnp.round(delays))
    fraction = delays - whole
    response = phasor(-_turns_of_shift(bins, whole, size) - bins / size * fraction)
    response *= 1 - alias + alias * phasor(fraction * np.sign(bins))
    echoes = jnp.fft.ifft(spectra[:, None] * response)
    # What the FFT brings around from the other end is not an echo.
    sent = jnp.arange(size, dtype=jnp.float32) - whole
    return jnp.where((sent < -_RINGING) | (sent >= length + _RINGING), 0, echoes)


def _turns_of_shift(bins: np.ndarray, whole: Array, size: int) -> Array:
    """`bins * whole / size`, less whole turns, for a size from `_quick_length`."""
    odd = size // (size & -size)
    # Modulo the odd factor, bins are a multiple of it and a small rest.
    multiple, rest = np.divmod(bins, odd)
    return fraction_of_product(multiple * np.float32(odd / size), whole) + rest * whole / size
