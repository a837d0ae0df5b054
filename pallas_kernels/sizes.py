"""Integer arithmetic on sizes."""

from typing import Any


def ceil_div(dividend: Any, divisor: Any) -> Any:
    return -(-dividend // divisor)


def is_power_of_two(value: int) -> bool:
    return value > 0 and value & (value - 1) == 0


def next_power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
