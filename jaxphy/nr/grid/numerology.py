"""Sizes and ranges of NR (TS 38.211, TS 38.331)."""

from typing import Any

import numpy as np

from pallas_kernels.shared import resource_map

SUBCARRIERS_PER_PRB = resource_map.SUBCARRIERS_PER_PRB
SYMBOLS_PER_SLOT = resource_map.SYMBOLS_PER_SLOT  # Arrays have as many with either prefix.
SYMBOLS_PER_EXTENDED_SLOT = 12
EXTENDED_CP_SPACING = 60e3
MAX_PRB = 275
# A carrier may begin up to 2199 resource blocks above common resource block 0.
MAX_COMMON_PRB = 2199 + MAX_PRB
MAX_SLOT_NUMBER = 639  # 960 kHz
MAX_N_ID = 65535
MAX_PUSCH_IDENTITY = 1007  # takes the place of n_id with transform precoding
MAX_LAYERS = 12
MAX_LAYERS_PER_UE = 4
MAX_PRG_SIZE = 4
MODULATION_ORDERS = (1, 2, 4, 6, 8)


def symbols_in_slot(extended_cp: bool) -> int:
    return SYMBOLS_PER_EXTENDED_SLOT if extended_cp else SYMBOLS_PER_SLOT


def symbol_period(extended_cp: bool) -> float:
    """A symbol with its prefix lasts this many times 1 / subcarrier_spacing, on average."""
    return 15 / symbols_in_slot(extended_cp)


def check_modulation_order(modulation_order: Any) -> int:
    if isinstance(modulation_order, int | np.integer) and modulation_order in MODULATION_ORDERS:
        return int(modulation_order)
    raise ValueError(
        "modulation_order counts bits and must be a Python integer: 1 (π/2-BPSK), 2 (QPSK), "
        f"4 (16-QAM), 6 or 8, got {modulation_order!r}"
    )
