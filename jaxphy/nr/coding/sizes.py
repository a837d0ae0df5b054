"""Modulation and coding schemes, and the block size that they give (TS 38.214 §6.1.4)."""

import math
from fractions import Fraction
from typing import Any, Literal, get_args

from jaxphy._core import checks
from jaxphy.nr.coding.tables import table

McsTable = Literal["qam64", "qam256", "qam64LowSE"]

MAX_SMALL_SIZE = 3824
_MAX_ELEMENTS_PER_PRB = 156


def look_up_mcs(mcs: Any, mcs_table: McsTable, transform_precoding: bool) -> tuple[int, float]:
    """Return the modulation order and the target code rate."""
    checks.choice("mcs_table", mcs_table, get_args(McsTable))
    wanted = (mcs_table, int(transform_precoding and mcs_table != "qam256"))
    rows = [r for r in table("mcs") if (r["table"], int(r["transform_precoding"])) == wanted]
    row = rows[checks.static_int(f"mcs of table {mcs_table!r}", mcs, 0, len(rows) - 1)]
    return int(row["modulation_order"]), float(row["code_rate_x1024"]) / 1024


def block_size(num_prb: int, elements_per_prb: int, bits_per_element: int, code_rate: float) -> int:
    """The steps of §5.1.3.2, in exact arithmetic. `bits_per_element` counts all layers."""
    num_elements = num_prb * min(elements_per_prb, _MAX_ELEMENTS_PER_PRB)
    wanted = num_elements * bits_per_element * Fraction(code_rate)
    if wanted <= MAX_SMALL_SIZE:
        step = 2 ** max(3, _floor_log2(wanted) - 6)
        sizes = (int(row["size"]) for row in table("small_tb_sizes"))
        return next(size for size in sizes if size >= wanted // step * step)

    step = 2 ** (_floor_log2(wanted - 24) - 5)
    rounded = max(3840, step * math.floor((wanted - 24) / step + Fraction(1, 2)))  # Ties go up.
    if code_rate <= 1 / 4:
        num_code_blocks = math.ceil((rounded + 24) / 3816)
    else:
        num_code_blocks = math.ceil((rounded + 24) / 8424) if rounded > 8424 else 1
    step = 8 * num_code_blocks
    return step * math.ceil((rounded + 24) / step) - 24


def _floor_log2(value: Fraction) -> int:
    return math.floor(value).bit_length() - 1
