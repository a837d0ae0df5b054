"""The sizes of a GPU's units of work, and integer arithmetic on sizes."""

from typing import Any

LANES_PER_WARP = 32
WARPS_PER_BLOCK = 4
LANES_PER_BLOCK = LANES_PER_WARP * WARPS_PER_BLOCK
TILE_VERTICES = 64  # that a block of the trigger's kernel counts at once


def ceil_div(dividend: Any, divisor: Any) -> Any:
    return -(-dividend // divisor)


def is_power_of_two(value: int) -> bool:
    return value > 0 and value & (value - 1) == 0


def next_power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
