"""Between a resource grid and its samples."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation, dispatch
from jaxphy.nr.grid.carrier import (
    Carrier,
    check_carrier,
    prefix_parts,
    slots_per_subframe,
    symbol_starts,
    symbols_per_half_subframe,
    transmit_phases,
)
from pallas_kernels.shared.fourier import sizes
from pallas_kernels.shared.schedule_rules import between


def ofdm_modulate(
    grid: ArrayLike, carrier: Carrier, slot_number: ArrayLike = 0
) -> Complex64[Array, "... sample"]:
    """Turn whole slots of a resource grid into samples (TS 38.211, 5.3.1 and 5.4).

    The transform is unitary: without its prefix, a symbol keeps its energy.

    Args:
        grid: `[..., symbol, subcarrier]`, across the whole carrier.
        carrier: The numerology and the centre frequency.
        slot_number: The first slot's place in the frame: one for all, or an array with as many
            axes as lead `grid`. It may be traced where all slots are equally long, which is at 15
            and 30 kHz and with the extended prefix. If it is then out of range, the result is NaN.
    """
    check_carrier(carrier)
    grid = checks.as_complex(checks.array("grid", grid))
    per_slot = carrier.symbols_per_slot
    if grid.ndim < 2 or grid.shape[-1] != carrier.num_subcarriers or not _fills(grid, per_slot):
        raise ValueError(
            f"grid must be [..., symbol, {carrier.num_subcarriers}] for {carrier.num_prb} PRBs, "
            f"with whole slots of {per_slot} symbols, got shape {grid.shape}; pad a narrower "
            "allocation with zeros"
        )
    slot_number, timing_slot = _check_slot(slot_number, carrier, grid.shape[:-2])
    return _modulate(grid, slot_number, carrier, timing_slot)


def ofdm_demodulate(
    samples: ArrayLike,
    carrier: Carrier,
    slot_number: ArrayLike = 0,
    *,
    window_advance: int = 0,
    implementation: Implementation = "auto",
) -> Complex64[Array, "... symbol subcarrier"]:
    """Turn whole slots of samples into a resource grid: the inverse of `ofdm_modulate`.

    Args:
        samples: Complex `[..., n]`, or real and imaginary parts as `[..., n, 2]`, such as a
            radio's int16. They begin with a slot's first prefix. Integers are not rescaled.
        carrier: The numerology and the centre frequency.
        slot_number: As for `ofdm_modulate`.
        window_advance: Open each FFT window this many samples early, up to the short prefix, to
            tolerate early arrivals. The phase ramp that this would cause is removed.
        implementation: "auto" takes the Pallas kernel on a GPU up to an FFT size of 4096, and XLA
            elsewhere.

    Examples:
        >>> carrier = Carrier(30e3, num_prb=11, frequency=3.5e9)
        >>> samples = ofdm_modulate(jnp.ones((14, 132), jnp.complex64), carrier, slot_number=3)
        >>> bool(jnp.allclose(ofdm_demodulate(samples, carrier, slot_number=3), 1, atol=1e-5))
        True
    """
    check_carrier(carrier)
    check_implementation(implementation)
    samples = _check_samples(samples)
    *batch, length = sample_shape(samples)
    slot_number, timing_slot = _check_slot(slot_number, carrier, tuple(batch))
    num_slots = _count_slots(length, carrier, timing_slot)
    advance = checks.static_int("window_advance", window_advance, 0, prefix_parts(carrier)[0])
    return _demodulate(
        samples, slot_number, carrier, timing_slot, num_slots, advance, implementation
    )


def _fills(grid: Any, symbols_per_slot: int) -> bool:
    return grid.shape[-2] > 0 and grid.shape[-2] % symbols_per_slot == 0


def check_sample_type(samples: Any) -> Any:
    samples = checks.array("samples", samples)
    if samples.dtype.kind == "c" and samples.ndim:
        return samples
    if samples.dtype.kind == "u" or samples.ndim < 2 or samples.shape[-1] != 2:
        raise ValueError(
            "samples must be complex [..., n], or signed real and imaginary parts [..., n, 2], "
            f"got {samples.dtype} of shape {samples.shape}; tensor.unpack shapes a flat buffer"
        )
    return samples


def _check_samples(samples: Any) -> Any:
    """Return complex64, or the 16-bit pairs that came in."""
    samples = check_sample_type(samples)
    if samples.dtype.kind == "c":
        return samples if samples.dtype == np.complex64 else samples.astype(np.complex64)
    if samples.dtype in (np.int16, np.float16):
        return samples
    return checks.join_pairs(samples)


def sample_shape(samples: Any) -> tuple[int, ...]:
    return samples.shape if samples.dtype.kind == "c" else samples.shape[:-1]


def _check_slot(slot_number: Any, carrier: Carrier, batch: tuple[int, ...]) -> tuple[Any, int]:
    """Return the slot number, and the frame's first slot from which the prefixes are the same."""
    khz = f"{carrier.subcarrier_spacing / 1e3:g} kHz"
    slots = checks.integers(f"slot_number at {khz}", slot_number, 0, carrier.slots_per_frame - 1)
    # Broadcasting from the right would give one slot to each antenna.
    if slots.ndim not in (0, len(batch)):
        raise ValueError(
            f"slot_number must be one number, or have an axis for each leading axis of {batch}, "
            f"got shape {slots.shape}; add axes of length 1, as in slot_number[:, None]"
        )
    period = 1 if carrier.extended_cp else max(slots_per_subframe(carrier) // 2, 1)
    if period == 1:
        return slots, 0
    if checks.is_traced(slots) or len(places := np.unique(slots % period)) > 1:
        raise ValueError(
            f"at {khz} slot_number decides where the long prefixes fall, so it cannot be traced, "
            f"and a batch must agree modulo {period}; pass a Python integer"
        )
    return slots, int(places.max(initial=0))


def _count_slots(length: int, carrier: Carrier, timing_slot: int) -> int:
    if length > sizes.MAX_INDEX:
        raise ValueError(
            f"samples has {length} in a row, and JAX's indices need fewer than 2**31; split the "
            "capture, or put its frames on a leading axis"
        )
    samples_in = functools.partial(carrier.num_samples, timing_slot)
    # A subframe lasts 1 ms, and its slots differ by only a part of a prefix.
    count = max(round(1e3 * length / carrier.sample_rate * slots_per_subframe(carrier)), 1)
    if (whole := samples_in(count)) != length:
        below = count if whole < length else count - 1
        nearest = " or ".join(str(samples_in(n)) for n in (below, below + 1) if n)
        raise ValueError(
            f"samples must hold whole slots, such as {nearest} samples from this slot_number at "
            f"{carrier.sample_rate / 1e6:g} MHz, got {length}; cut them to carrier.num_samples(...)"
        )
    return count


def symbol_gains(
    carrier: Carrier, slot_number: Array, num_slots: int
) -> Complex64[Array, " symbol"]:
    """The transmitter's phase for each symbol, and the scale that makes a plain DFT unitary."""
    table = (transmit_phases(carrier) / math.sqrt(carrier.fft_size)).astype(np.complex64)
    by_slot = jnp.asarray(table.reshape(-1, carrier.symbols_per_slot))
    gains = by_slot[(slot_number + jnp.arange(num_slots, dtype=jnp.int32)) % len(by_slot)]
    exists = between(slot_number, 0, carrier.slots_per_frame - 1)
    return jnp.where(exists, gains.reshape(-1), np.complex64(complex(np.nan, np.nan)))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _modulate(grid: Array, slot_number: Array, carrier: Carrier, timing_slot: int) -> Array:
    size, (num_symbols, num_subcarriers) = carrier.fft_size, grid.shape[-2:]
    num_slots = num_symbols // carrier.symbols_per_slot
    (short, extra), per_half = prefix_parts(carrier), symbols_per_half_subframe(carrier)

    def modulate_one(grid: Array, slot_number: Array) -> Array:
        gains = size * symbol_gains(carrier, slot_number, num_slots)
        bins = jnp.pad(grid * gains[:, None], ((0, 0), (0, size - num_subcarriers)))
        bodies = jnp.fft.ifft(jnp.roll(bins, -(num_subcarriers // 2), axis=1))
        # Half subframes are all alike, so lay out whole ones and cut the slots from those.
        before = timing_slot * carrier.symbols_per_slot
        after = -(before + num_symbols) % per_half
        halves = jnp.pad(bodies, ((before, after), (0, 0))).reshape(-1, per_half, size)
        prefixed = jnp.concatenate([halves[..., size - short :], halves], axis=-1)
        longer = halves[:, 0, size - short - extra : size - short]
        samples = jnp.concatenate([longer, prefixed.reshape(len(halves), -1)], axis=1).reshape(-1)
        first = carrier.num_samples(0, timing_slot)
        return samples[first : first + carrier.num_samples(timing_slot, num_slots)]

    return map_batch_axes(
        modulate_one, grid=(grid, grid.shape[:-2]), slot_number=(slot_number, slot_number.shape)
    )


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5, 6))
def _demodulate(
    samples: Array,
    slot_number: Array,
    carrier: Carrier,
    timing_slot: int,
    num_slots: int,
    advance: int,
    implementation: Implementation,
) -> Array:
    *batch, length = sample_shape(samples)
    starts = symbol_starts(carrier, timing_slot, num_slots).astype(np.int32)

    def demodulate_one(samples: Array, slot_number: Array) -> Array:
        return dispatch(
            implementation,
            samples,
            jnp.asarray(starts),
            symbol_gains(carrier, slot_number, num_slots).conj(),
            xla=functools.partial(demodulate_windows, carrier, advance),
            kernel=functools.partial(_demodulate_with_kernel, carrier, advance),
            obstacle=sizes.obstacle(carrier.fft_size, 2 * length),
        )

    return map_batch_axes(
        demodulate_one,
        samples=(samples, tuple(batch)),
        slot_number=(slot_number, slot_number.shape),
    )


def demodulate_windows(
    carrier: Carrier, advance: int, samples: Array, starts: Array, gains: Array
) -> Array:
    """The subcarriers of the symbols whose prefixes end at `starts`, in XLA."""
    size, half = carrier.fft_size, carrier.num_subcarriers // 2
    windows = jax.vmap(lambda at: lax.dynamic_slice_in_dim(samples, at, size))(starts - advance)
    if windows.dtype.kind != "c":
        windows = checks.join_pairs(windows)
    # Moving what came from the prefix to the end removes the phase ramp.
    bins = jnp.fft.fft(jnp.roll(windows, -advance, axis=1))
    return jnp.concatenate([bins[:, -half:], bins[:, :half]], axis=1) * gains[:, None]


def _demodulate_with_kernel(carrier: Carrier, advance: int, *operands: Array) -> Array:
    # Mosaic GPU is slow to import, and absent where the kernels cannot run.
    from pallas_kernels.fourier import ofdm

    symbols = ofdm.Symbols(carrier.fft_size, carrier.num_subcarriers, advance)
    return ofdm.demodulate(symbols, *operands)
