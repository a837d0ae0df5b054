"""Lists of numbers in a flag."""

import math
from typing import Any

_MAX_POINTS = 1000


def numbers(flag: str, text: str, kind: type, separator: str = ",") -> list[Any]:
    try:
        return [kind(part) for part in text.split(separator)]
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise ValueError(
            f"{flag} must be {wanted} with '{separator}' between them, got {text!r}"
        ) from None


def series(flag: str, text: str, kind: type) -> list[Any]:
    """A list with commas, or FIRST:LAST:STEP with both ends."""
    if ":" not in text:
        return numbers(flag, text, kind)
    first, last, step, *more = [*numbers(flag, text, kind, ":"), math.nan]
    if len(more) != 1 or not step > 0 or not 0 <= (last - first) / step < _MAX_POINTS:
        raise ValueError(
            f"{flag} must be FIRST:LAST:STEP, such as 2:10:2, rising through at most "
            f"{_MAX_POINTS} points, got {text!r}"
        )
    count = int((last - first) / step + 1e-9) + 1
    return [round(first + step * index, 9) for index in range(count)]


def for_each_ue(flag: str, values: list[Any], num_ues: int) -> list[Any]:
    if len(values) not in (1, num_ues):
        raise ValueError(
            f"{flag} must be one value, or one for each of the {num_ues} UEs of --layers, got "
            f"{len(values)}"
        )
    return values * (num_ues // len(values))
