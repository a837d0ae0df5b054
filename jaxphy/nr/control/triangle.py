"""The polar code's channel interleaver (TS 38.212 §5.4.1.3), in closed form both ways.

Bits are written by rows into a triangle whose row i has `side` − i cells, and are read by columns.
"""

from typing import Any, NamedTuple


class Triangle(NamedTuple):
    side: Any
    num_full_rows: Any
    num_left_over: Any  # bits in the row after those

    @classmethod
    def holding(cls, xp: Any, num_bits: Any) -> "Triangle":
        side = _side_within(xp, num_bits - 1) + 1
        return cls(side, *_cell(xp, side, num_bits))

    def read_at(self, xp: Any, written: Any) -> Any:
        """When the bit that was written at some index is read."""
        side, height, num_left_over = self
        row, column = _cell(xp, side, written)
        cut_off = _area(xp.maximum(column - 1 - (side - height), 0))
        return column * height - cut_off + xp.minimum(column, num_left_over) + row

    def written_at(self, xp: Any, read: Any) -> Any:
        """The inverse of `read_at`."""
        side, height, num_left_over = self
        # The columns are first one higher than the full rows, then as high, then a triangle.
        is_higher = read < num_left_over * (height + 1)
        column, row = xp.divmod(
            xp.where(is_higher, read, read - num_left_over),
            xp.maximum(xp.where(is_higher, height + 1, height), 1),
        )
        in_tip = read - num_left_over - (side - height) * height
        tip_column, tip_row = _cell(xp, height, xp.maximum(in_tip, 0))
        column = xp.where(in_tip < 0, column, side - height + tip_column)
        row = xp.where(in_tip < 0, row, tip_row)
        return _area(side) - _area(side - row) + column


def _area(side: Any) -> Any:
    return side * (side + 1) >> 1


def _side_within(xp: Any, area: Any) -> Any:
    """The side of the largest triangle with at most this area, or −1 for a negative one."""
    guess = xp.sqrt(xp.maximum(2 * area, 0).astype(xp.float32)).astype(xp.int32)
    return guess - (_area(guess) > area).astype(xp.int32)


def _cell(xp: Any, side: Any, index: Any) -> tuple[Any, Any]:
    """The row and column of a cell, counted by rows."""
    remaining = _area(side) - index
    row_length = _side_within(xp, remaining - 1) + 1
    return side - row_length, _area(row_length) - remaining
