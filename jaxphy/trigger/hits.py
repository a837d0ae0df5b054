"""Hits in a form that survives JAX's 32 bits."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxphy._core import checks
from jaxphy._core.size_classes import resize, size_class
from jaxphy._core.struct import Struct, static
from jaxphy.trigger.geometry.detector import Detector
from jaxphy.trigger.times import (
    MAX_TIME,
    check_origin,
    describe_limit,
    may_have_wrapped,
    split_time,
    subtract_time,
    time_limit,
)

PADDING = -1
INVALID = 2**31 - 1


class Hits(Struct):
    """Hits in any order, from `as_hits`.

    Attributes:
        pmt: int32 `[..., hit]`, from 0. Padding is −1.
        time: int32 `[..., hit]`, floored to whole ns.
        fraction: float32 `[..., hit]`, the rest of each time. None if the times were integers.
    """

    pmt: Int[Array, "*batch hit"]
    time: Int[Array, "*batch hit"]
    fraction: Float[Array, "*batch hit"] | None = None
    _may_have_wrapped: bool = static(default=False)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.pmt.shape[:-1]


def as_hits(
    pmt: ArrayLike,
    time: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    origin: int = 0,
    fits_32_bits: bool = False,
) -> Hits:
    """Check hits and put them on the device. Call it outside `jit` for 64-bit times.

    Args:
        pmt: `[..., hit]`, numbered from 0.
        time: `[..., hit]`, in ns, within a second of `origin`.
        mask: `[..., hit]`, False for padding. The entries that a NumPy masked array hides are too.
        origin: Whole ns to take off the times, exactly. Bins and triggers then count from it.
        fits_32_bits: Vouches for integer times in a JAX array. JAX cuts 64 bits to 32 and leaves
            no sign, so results are not `valid` if such times are traced, or beyond 16.7 ms.

    Raises:
        ValueError: A PMT is negative, or a time is not finite, too far from the origin, or a
            float32 beyond 16.7 ms. Traced hits like that are counted in a result's
            `num_missed_hits` instead, and it is not `valid`.

    >>> hits = as_hits([7, 2], [1e15 + 3.25, 1e15 - 0.5], origin=10**15)
    >>> hits.time.tolist(), hits.fraction.tolist()
    ([3, -1], [0.25, 0.5])
    """
    pmt, time, hidden = check_columns(pmt, time)
    origin = check_origin(origin)
    mask = mask.filled(False) if isinstance(mask, np.ma.MaskedArray) else mask
    mask = np.True_ if mask is None else checks.array("mask", mask, "b")
    if mask.shape not in ((), pmt.shape):
        raise ValueError(f"mask must have the hits' shape {pmt.shape}, got {mask.shape}")
    if origin and checks.is_traced(time):
        raise ValueError("origin needs times that are not traced; call as_hits outside jit")
    mask = mask & ~hidden if hidden.any() else mask
    if in_doubt := not checks.flag("fits_32_bits", fits_32_bits) and may_have_wrapped(time):
        warnings.warn(
            "JAX may have cut these integer times from 64 bits, so results are marked not valid; "
            "call as_hits outside jit on NumPy arrays, or vouch for them with fits_32_bits=True",
            stacklevel=2,
        )

    number, known = _narrow(pmt, 0, INVALID - 1)
    whole, fraction, timely = _split_checked(time, origin)
    if checks.is_traced(pmt, time, mask):
        number = jnp.where(mask, jnp.where(known & timely, number, INVALID), PADDING)
    else:
        mask = np.asarray(mask)
        if (wrong := np.asarray(pmt)[mask & ~known]).size:
            raise ValueError(f"pmt must be a PMT's number, from 0, got {wrong[0]}; mask padding")
        if (wrong := np.asarray(time)[mask & ~timely]).size:
            if not abs(wrong[0].item()) <= time_limit(time):
                raise ValueError(f"time must be {describe_limit(time)}; got {wrong[0]}")
            raise ValueError(
                f"time must be within {MAX_TIME:g} ns of the origin {origin}, got {wrong[0]}; "
                "pass another origin, or use Stream"
            )
        number = np.where(mask, number, PADDING)
    return Hits(
        checks.leaf(number, np.int32),
        checks.leaf(whole, np.int32),
        None if fraction is None else checks.leaf(fraction, np.float32),
        in_doubt,
    )


def stack_hits(events: Sequence[Hits]) -> Hits:
    """Pad events to one length and stack them on a new first axis."""
    if not events:
        raise ValueError("events is empty; pass at least one Hits")
    for hits in events:
        checks.instance("each of events", hits, Hits, "make it with as_hits(pmt, time)")
    length = max(hits.pmt.shape[-1] for hits in events)
    xp = jnp if checks.is_traced(events) else np

    def stack(columns: list[Any], fill: int) -> Array:
        padded = [resize(xp.asarray(x), length, fill=fill) for x in columns]
        return checks.leaf(xp.stack(padded), columns[0].dtype)

    return Hits(
        stack([hits.pmt for hits in events], PADDING),
        stack([hits.time for hits in events], 0),
        stack([fraction_of(hits) for hits in events], 0),
        any(hits._may_have_wrapped for hits in events),
    )


def in_size_class(hits: Hits, at_least: int = 0) -> Hits:
    """Pad concrete hits to one of a few lengths."""
    length = size_class(max(hits.pmt.shape[-1], at_least))
    if checks.is_traced(hits):
        return hits
    time, fraction = jax.tree.map(lambda x: resize(x, length), (hits.time, hits.fraction))
    return hits.replace(pmt=resize(hits.pmt, length, fill=PADDING), time=time, fraction=fraction)


def check_columns(pmt: Any, time: Any) -> tuple[Any, Any, Any]:
    """Return arrays of one shape, without a cast, and the hits that a masked array hides."""
    pmt, time = (np.ma.array(x) if _has_masked_rows(x) else x for x in (pmt, time))
    hidden = np.ma.getmask(pmt), np.ma.getmask(time)
    pmt, time = (x.data if isinstance(x, np.ma.MaskedArray) else x for x in (pmt, time))
    pmt, time = checks.array("pmt", pmt, "iuf"), checks.array("time", time, "iuf")
    if pmt.shape != time.shape or not pmt.ndim:
        raise ValueError(f"pmt and time must both be [..., hit], got {pmt.shape} and {time.shape}")
    # An empty list has a float dtype.
    pmt = checks.array("pmt", pmt, "iu") if pmt.size else pmt.astype(np.int32)
    return pmt, time, np.logical_or(*hidden)


def check_hits(hits: Any, detector: Detector) -> None:
    checks.instance("hits", hits, Hits, "make it with as_hits(pmt, time)")
    if hits.pmt.dtype != np.int32 or hits.time.dtype != np.int32 or not hits.pmt.ndim:
        raise ValueError(f"hits must hold int32 [..., hit], got {hits}; make it with as_hits")
    if not checks.is_traced(hits.pmt):
        check_pmt_range(0, np.asarray(hits.pmt).max(initial=0), detector.num_pmts)


def check_pmt_range(lowest: Any, highest: Any, num_pmts: int) -> None:
    if lowest < 0 or highest >= num_pmts:
        raise ValueError(
            f"pmt must be in 0..{num_pmts - 1}, got {lowest if lowest < 0 else highest}; PMTs are "
            "numbered from 0, so take 1 off TriggerApplication's or WCSim's numbers"
        )


def fraction_of(hits: Any) -> Any:
    return np.zeros(hits.time.shape, np.float32) if hits.fraction is None else hits.fraction


def calibrate(hits: Hits, detector: Detector) -> Hits:
    """Take off the time offsets. The hits of masked and unknown PMTs become padding."""
    pmt = jnp.clip(hits.pmt, 0, detector.num_pmts - 1)
    used = (hits.pmt == pmt) & detector.live[pmt]
    offset = (part[pmt] for part in detector._offsets)
    time, fraction = subtract_time(hits.time, fraction_of(hits), *offset)
    return Hits(jnp.where(used, pmt, PADDING), time, fraction)


def drop_repeats(hits: Hits, within: ArrayLike) -> Hits:
    """Make padding of each hit whose whole time is at most `within` after another on its PMT."""
    order = jnp.arange(len(hits.pmt), dtype=jnp.int32)
    # A key at a time, for which a GPU has a radix sort.
    for key in jax.tree.leaves((hits.fraction, hits.time, hits.pmt)):
        _, order = jax.lax.sort_key_val(key[order], order, is_stable=True)
    is_soon = jnp.diff(hits.time[order]) <= jnp.asarray(within, hits.time.dtype)
    repeats = is_soon & (jnp.diff(hits.pmt[order]) == 0)
    later = order[1:]
    return hits.replace(pmt=hits.pmt.at[later].set(jnp.where(repeats, PADDING, hits.pmt[later])))


def sort_by_time(hits: Hits) -> tuple[Array, Array, Array]:
    """Return the order, times and fractions of one event. Padding is last, in its own order."""
    time = jnp.where(hits.pmt == PADDING, jnp.iinfo(hits.time.dtype).max, hits.time)
    fraction = jnp.where(hits.pmt == PADDING, 0, fraction_of(hits))
    index = jnp.arange(len(time), dtype=jnp.int32)
    time, fraction, order = jax.lax.sort((time, fraction, index), num_keys=2)
    return order, time, fraction


def is_invalid(hits: Hits, detector: Detector) -> Array:
    return (hits.pmt < PADDING) | (hits.pmt >= detector.num_pmts)


def _has_masked_rows(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value))


def _split_checked(time: Any, origin: int) -> tuple[Any, Any, Any]:
    """Return int32 whole ns from the origin, the fraction or None, and which times are usable."""
    if jnp.issubdtype(time.dtype, jnp.integer):
        whole, usable = _narrow(time, origin - MAX_TIME, origin + MAX_TIME, origin)
        return whole, None, usable
    if checks.is_traced(time):
        limit = min(MAX_TIME, time_limit(time))
        time = time if time.dtype.itemsize > 2 else time.astype(np.float32)
        usable = abs(time) <= limit
        whole, fraction = split_time(jnp.where(usable, time, 0))
        return whole.astype(np.int32), fraction, usable
    limit, time = time_limit(time), np.asarray(time, np.float64)
    finite = abs(time) <= limit
    whole, fraction = split_time(np.where(finite, time, 0))
    whole, _, usable = _split_checked(whole.astype(np.int64), origin)
    return whole, fraction, finite & usable


def _narrow(values: Any, low: int, high: int, origin: int = 0) -> tuple[Any, Any]:
    """Return `values - origin` as int32, zero outside `low..high`, and where they are inside."""
    if checks.is_traced(values):
        limits = jnp.iinfo(values.dtype)
        inside = (values >= max(low, limits.min)) & (values <= min(high, limits.max))
        return jnp.where(inside, values, 0).astype(np.int32), inside
    values = np.asarray(values)
    inside = (values >= low) & (values <= high)
    return np.where(inside, values.astype(np.int64) - origin, 0).astype(np.int32), inside
