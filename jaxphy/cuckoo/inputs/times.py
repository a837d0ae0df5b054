"""Keys of instants and durations, which do not depend on the unit or the time zone.

A key is XXH64 of the whole seconds, xor the attoseconds left over. A count of nanoseconds would be
simpler, but wraps round outside the years 1678 to 2261.
"""

import datetime
from fractions import Fraction

import numpy as np

from jaxphy.cuckoo import xxh64

_ATTOSECONDS = 10**18
_SECONDS = {"W": 604_800, "D": 86_400, "h": 3600, "m": 60} | {
    unit: Fraction(1, 1000**i) for i, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])
}
_LONGEST = {"Y": 366 * 86_400, "M": 31 * 86_400}
_DURATION = np.uint64(2**63)  # Tells 5 seconds from 5 seconds past the epoch.
_EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)


def of_array(values: np.ndarray) -> np.ndarray:
    """The keys of a flat datetime64 or timedelta64 array without NaT."""
    unit, step = np.datetime_data(values.dtype)
    is_duration = values.dtype.kind == "m"
    if is_duration and unit not in _SECONDS:
        raise ValueError(
            f"a duration needs a unit of fixed length, got {values.dtype}; give it in days or less"
        )
    ticks, tick = values.astype(np.int64), step * Fraction((_SECONDS | _LONGEST)[unit])
    if max(-int(ticks.min()), int(ticks.max())) * tick.numerator >= 2**63:
        raise ValueError(
            f"times of type {values.dtype} are too large to count in seconds; check the unit"
        )
    if unit in _LONGEST:
        return of_array(values.astype("datetime64[D]"))
    ticks *= tick.numerator
    seconds = ticks // tick.denominator
    rest = ticks - seconds * tick.denominator
    return _keys(seconds, rest * (_ATTOSECONDS // tick.denominator), is_duration)


def of_objects(values: list) -> np.ndarray:
    """The keys of `datetime`s, `date`s or `timedelta`s, all of one type. No zone means UTC."""
    is_duration = isinstance(values[0], datetime.timedelta)
    if isinstance(values[0], datetime.datetime):
        values = [x - (_EPOCH if x.utcoffset() is None else _UTC_EPOCH) for x in values]
    elif not is_duration:
        values = [x - _EPOCH.date() for x in values]
    seconds = np.array([x.days * 86_400 + x.seconds for x in values], np.int64)
    microseconds = np.array([x.microseconds for x in values], np.int64)
    return _keys(seconds, microseconds * (_ATTOSECONDS // 10**6), is_duration)


def _keys(seconds: np.ndarray, attoseconds: np.ndarray, is_duration: bool) -> np.ndarray:
    keys = xxh64.of_integers(seconds.view(np.uint64)) ^ attoseconds.view(np.uint64)
    return keys ^ _DURATION if is_duration else keys
