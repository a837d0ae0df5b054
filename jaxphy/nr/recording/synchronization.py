"""Where a slot begins in a recording, and how far it is off tune."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Complex64, Float32, Int32

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape, map_batch_axes
from jaxphy._core.phasors import phasor, squared_magnitude
from jaxphy._core.struct import Struct
from jaxphy.nr.grid.carrier import (
    FFT_STEP,
    Carrier,
    check_carrier,
    slots_per_subframe,
    symbol_starts,
)
from jaxphy.nr.grid.ofdm import check_sample_type, demodulate_windows, sample_shape, symbol_gains
from jaxphy.nr.recording import matching
from jaxphy.nr.recording.pilots import Pilots, Sent, Target, group_of
from jaxphy.nr.recording.refining import refine, window_advance
from jaxphy.nr.recording.samples import Recording
from jaxphy.nr.recording.scanning import BLOCK_SYMBOLS, OFFSETS, STEPS_PER_SYMBOL, scan

MAX_SAMPLES = 2**31 - 2**22  # An index within a block past the end still fits int32.
_STARTS_PER_BLOCK = 16  # in units of fft_size, like the next
_EARLIEST = -15  # A recording may begin within the slot.
_PEAKS_PER_BLOCK = 3
_PEAK_WIDTH = STEPS_PER_SYMBOL // 10
_MIN_DC = 8.0  # its power over its variance


class Synchronization(Struct):
    """The result of `synchronize`.

    Attributes:
        start: The sample at which the slot's first prefix arrives by the strongest path. It is
            negative if the recording begins within the slot.
        frequency_offset: In Hz. Positive is above the carrier.
        false_alarm: The chance that a recording of this length would match as well without these
            pilots, be it noise or other transmissions. It errs on the high side.
        correlation: The share, 0 to 1, of the power on the DM-RS that this path explains.
        profile: The coarse search's correlation, from `fft_size` samples before its peak to as
            many after it.
        grid: The slot, demodulated without its frequency offset and the radio's DC.
    """

    start: Int32[Array, "..."]
    frequency_offset: Float32[Array, "..."]
    false_alarm: Float32[Array, "..."]
    correlation: Float32[Array, "..."]
    profile: Float32[Array, "... 1025"]
    grid: Complex64[Array, "... antenna symbol subcarrier"]

    @property
    def detected(self) -> Bool[Array, "..."]:
        """Whether `false_alarm` is below 0.001. If not, the other fields are the best guess."""
        return self.false_alarm < matching.MAX_FALSE_ALARM


class Peak(Struct):
    """A `Synchronization` before its slot is cut out."""

    start: Any
    frequency_offset: Any
    false_alarm: Any
    correlation: Any
    profile: Any
    surprise: Any  # It still ranks peaks whose false_alarm has become 0.
    noise_alarm: Any  # false_alarm if there is nothing but noise
    likelihood: Any  # of each frequency offset


def synchronize(
    samples: ArrayLike, carrier: Carrier, pusch: Sent, *, grid_start_prb: ArrayLike = 0
) -> Synchronization:
    """Find the slot whose DM-RS fits best, anywhere in a recording and within ±½ subcarrier.

    Time grows in proportion to the length, and memory does not: a NumPy array, which may be a
    `np.memmap`, is read a block at a time. Leading axes broadcast together.

    Args:
        samples: Complex `[..., antenna, n]` at `carrier.sample_rate`, or real and imaginary parts
            as `[..., antenna, n, 2]`. NaN and infinity count as zero.
        carrier: The numerology and the centre frequency.
        pusch: A `Pusch` or a `UeGroup`, with its slot number. Several UEs get one result.
        grid_start_prb: The common resource block at which the carrier begins.

    Examples:
        >>> from jaxphy import nr
        >>> carrier, group = nr.Carrier(30e3, 8), nr.UeGroup(nr.Dmrs((2, 11)), 8)
        >>> sent = nr.ofdm_modulate(nr.dmrs_grid(group), carrier)
        >>> found = synchronize(np.pad(sent, ((0, 0), (700, 50))), carrier, group)
        >>> int(found.start), bool(found.detected)
        (700, True)
    """
    samples = check_recording(samples, carrier, pusch)
    target = Target.of(pusch, carrier.num_prb, grid_start_prb)
    shape = sample_shape(samples)
    batch = common_batch_shape(samples=shape[:-2], pusch=pusch.batch_shape)
    if not batch and isinstance(samples, np.ndarray):
        pilots = target.pilots()
        if not checks.is_traced(pilots):
            recording = Recording.of(samples)
            peak = strongest(search(recording, carrier, pilots))
            return cut_out(recording, carrier, pilots.slot_number, peak)
    return _synchronize_batch(samples, pusch, target.origin, carrier)


def check_recording(samples: Any, carrier: Carrier, sent: Sent) -> Any:
    check_carrier(carrier)
    slots, khz = group_of(sent).slot_number, carrier.subcarrier_spacing / 1e3
    checks.integers(f"slot_number at {khz:g} kHz", slots, 0, carrier.slots_per_frame - 1)
    if group_of(sent).extended_cp != carrier.extended_cp:
        raise ValueError(
            "the group and the carrier differ in extended_cp; set it in both or neither"
        )
    samples = check_sample_type(samples)
    shape = sample_shape(samples)
    if len(shape) < 2 or 0 in shape[-2:] or shape[-2] > shape[-1]:
        raise ValueError(
            f"samples must be [..., antenna, n], got shape {shape}; for one antenna pass "
            "samples[None]"
        )
    if shape[-1] > MAX_SAMPLES:
        raise ValueError(f"samples has {shape[-1]:,} in a row, over {MAX_SAMPLES:,}; split them")
    return samples


def all_starts(length: int, carrier: Carrier) -> range:
    return range(_EARLIEST * carrier.fft_size, length)


def search(
    recording: Recording, carrier: Carrier, pilots: Pilots, starts: range | None = None
) -> Iterator[list[Peak]]:
    """The peaks of each block in turn, the best first, among slots that begin at `starts`."""
    starts = all_starts(recording.length, carrier) if starts is None else starts
    size = carrier.fft_size
    for first in starts[:: _STARTS_PER_BLOCK * size]:
        block = recording.read(first - size // 2, BLOCK_SYMBOLS * size)
        place = np.array([first, starts.stop - first, len(starts)], np.int32)
        found = jax.device_get(_search_block(block, pilots, *place, carrier))
        yield [_entry(found, index) for index in np.argsort(-found.surprise)]


def strongest(blocks: Iterable[list[Peak]]) -> Peak:
    return max((peaks[0] for peaks in blocks), key=lambda peak: peak.surprise)


def cut_out(
    recording: Recording, carrier: Carrier, slot_number: ArrayLike, peak: Peak
) -> Synchronization:
    size = carrier.fft_size
    block = recording.read(int(peak.start) - _lead(carrier), BLOCK_SYMBOLS * size)
    return _with_grid(block, slot_number, peak, carrier)


def _lead(carrier: Carrier) -> int:
    """The samples before a slot in the middle of a block."""
    return (BLOCK_SYMBOLS + _EARLIEST) // 2 * carrier.fft_size


def _entry(peaks: Peak, index: Any) -> Peak:
    return jax.tree.map(lambda x: x[index], peaks)


@functools.partial(jax.jit, static_argnames="carrier")
def _synchronize_batch(
    samples: Array, sent: Sent, origin: Array, carrier: Carrier
) -> Synchronization:
    size, starts = carrier.fft_size, all_starts(sample_shape(samples)[-1], carrier)

    def of_one(samples: Array, sent: Sent, origin: Array) -> Synchronization:
        def read(first: Array) -> Array:
            index = first + jnp.arange(BLOCK_SYMBOLS * size, dtype=jnp.int32)
            block = jnp.take(samples, index, axis=1, mode="clip")
            block = block.astype(jnp.complex64) if block.ndim == 2 else checks.join_pairs(block)
            inside = (index >= 0) & (index < starts.stop)
            return jnp.where(inside[None] & jnp.isfinite(block), block, 0)

        def best_from(first: Array) -> Peak:
            block = read(first - size // 2)
            found = _search_block(block, pilots, first, starts.stop - first, len(starts), carrier)
            return _entry(found, jnp.argmax(found.surprise))

        def keep_better(best: Peak, first: Array) -> tuple[Peak, None]:
            new = best_from(first)
            return jax.tree.map(
                functools.partial(jnp.where, new.surprise > best.surprise), new, best
            ), None

        pilots = Target.of(sent, carrier.num_prb, origin).pilots()
        firsts = jnp.arange(starts.start, starts.stop, _STARTS_PER_BLOCK * size, dtype=jnp.int32)
        shapes = jax.eval_shape(best_from, firsts[0])
        nothing = jax.tree.map(lambda x: jnp.full(x.shape, -1, x.dtype), shapes)
        peak = jax.lax.scan(keep_better, nothing, firsts)[0]
        return _with_grid(read(peak.start - _lead(carrier)), pilots.slot_number, peak, carrier)

    return map_batch_axes(
        of_one,
        samples=(samples, sample_shape(samples)[:-2]),
        pusch=(sent, sent.batch_shape),
        grid_start_prb=(origin, ()),
    )


@functools.partial(jax.jit, static_argnames="carrier")
@matching.lenient
def _search_block(
    block: Array, pilots: Pilots, first: Array, num_left: Array, num_starts: Array, carrier: Carrier
) -> Peak:
    """Of `num_starts` in all, `num_left` lie from `first` on, half a symbol into `block`."""
    size, starts = carrier.fft_size, _symbol_starts(carrier, pilots.slot_number)
    block = matching.finite_at_unit_power(_without_dc(block))
    shares = scan(block, pilots, starts[pilots.symbols], carrier)
    profile, step = shares.max(axis=0), jnp.arange(shares.shape[1], dtype=jnp.int32)
    sample = step * (size // FFT_STEP) // (STEPS_PER_SYMBOL // FFT_STEP)
    since_first = sample - size // 2
    wanted = (since_first >= 0) & (since_first < jnp.minimum(num_left, _STARTS_PER_BLOCK * size))
    num_tries = len(OFFSETS) * matching.num_delays(pilots, num_starts / size)

    def take_peak(left: Array, _: None) -> tuple[Array, Peak]:
        top = jnp.argmax(left)
        offset = jnp.asarray(OFFSETS)[jnp.argmax(shares[:, top])]
        start, offset, likelihood, match = refine(
            block, sample[top], offset, pilots, starts, carrier
        )
        around = top + jnp.arange(-STEPS_PER_SYMBOL, STEPS_PER_SYMBOL + 1)
        peak = Peak(
            first + (start - size // 2),
            offset * carrier.subcarrier_spacing,
            jnp.minimum(num_tries * match.chance, 1),
            match.share,
            jnp.take(profile, around, mode="wrap"),
            match.surprise,
            num_tries * jnp.minimum(match.noise_chance, match.chance),
            likelihood,
        )
        return jnp.where(wanted & (abs(step - top) <= _PEAK_WIDTH), -1, left), peak

    return jax.lax.scan(take_peak, jnp.where(wanted, profile, -2), length=_PEAKS_PER_BLOCK)[1]


@functools.partial(jax.jit, static_argnames="carrier")
@matching.lenient
def _with_grid(block: Array, slot_number: Array, peak: Peak, carrier: Carrier) -> Synchronization:
    since_start = jnp.arange(block.shape[-1], dtype=jnp.int32) - _lead(carrier)
    tuned = _without_dc(block) * phasor(-peak.frequency_offset / carrier.sample_rate * since_start)
    starts = _lead(carrier) + _symbol_starts(carrier, slot_number)
    gains = symbol_gains(carrier, slot_number, 1).conj()
    grid = jax.vmap(
        lambda x: demodulate_windows(carrier, window_advance(carrier), x, starts, gains)
    )(tuned)
    return Synchronization(
        peak.start, peak.frequency_offset, peak.false_alarm, peak.correlation, peak.profile, grid
    )


def _symbol_starts(carrier: Carrier, slot_number: Array) -> Int32[Array, " symbol"]:
    table = [symbol_starts(carrier, slot, 1) for slot in range(slots_per_subframe(carrier))]
    return jnp.asarray(np.array(table), jnp.int32)[slot_number % len(table)]


def _without_dc(block: Complex64[Array, "antenna sample"]) -> Array:
    """Take off each antenna's mean if it is steady. Otherwise it is the data of a subcarrier."""
    parts = block.reshape(len(block), BLOCK_SYMBOLS, -1)
    recorded = (parts != 0).any(axis=2, keepdims=True)
    whole = recorded & (parts[..., :1] != 0) & (parts[..., -1:] != 0)
    count = jnp.maximum(whole.sum(axis=1, keepdims=True), 1)
    means = jnp.where(whole, parts.mean(axis=2, keepdims=True), 0)
    unit, mean = matching.finite_at_unit_power(means), means.sum(axis=1, keepdims=True) / count
    steady = squared_magnitude(unit.sum(axis=1, keepdims=True) / count)
    spread = squared_magnitude(unit).sum(axis=1, keepdims=True) / count - steady
    is_dc = (count - 1) * steady > _MIN_DC * spread
    return jnp.where(is_dc & recorded, parts - mean, parts).reshape(block.shape)
