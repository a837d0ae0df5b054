"""Which resource elements of an allocation carry data."""

import numpy as np

from jaxphy.nr.grid.dmrs import Dmrs, comb_of
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT


def subcarriers_without_data(dmrs: Dmrs) -> np.ndarray:
    """Those of one PRB, on a DM-RS symbol."""
    comb = comb_of(dmrs)
    offsets = comb.group_spacing * np.arange(dmrs.num_cdm_groups_without_data, dtype=np.int32)
    return np.sort((comb.subcarriers(1) + offsets[:, None]).ravel())


def data_mask(group: UeGroup) -> np.ndarray:
    """`[14, subcarrier]`."""
    mask = np.zeros((SYMBOLS_PER_SLOT, SUBCARRIERS_PER_PRB), bool)
    mask[group.start_symbol : group.start_symbol + group.num_symbols] = True
    mask[np.ix_(group.dmrs.symbols, subcarriers_without_data(group.dmrs))] = False
    return np.tile(mask, group.num_prb)
