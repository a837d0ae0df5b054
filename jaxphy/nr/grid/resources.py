"""The resource map of a UE group, or of a schedule's rows."""

import functools
import operator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from jaxphy.nr.grid.dmrs import COMBS
from jaxphy.nr.grid.group import UeGroup, check_group
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.rows import row_of
from pallas_kernels.shared.resource_map import ResourceMap, below, has
from pallas_kernels.shared.schedule_table import Columns


def map_resources(rows: Columns, config_type: int) -> ResourceMap:
    """For rows that obey the rules."""
    comb = COMBS[config_type]
    pair = 1 | 1 << comb.pilot_gap
    one_group = sum(pair << first for first in range(0, SUBCARRIERS_PER_PRB, comb.pair_spacing))
    cdm_groups = (
        (rows.num_cdm_groups_without_data > index).astype("int32") * one_group
        << comb.group_spacing * index
        for index in range(comb.num_cdm_groups)
    )
    positions = (
        (rows.num_positions > index).astype("int32") * below(rows.dmrs_length)
        << rows.dmrs_positions[..., index]
        for index in range(rows.dmrs_positions.shape[-1])
    )
    return ResourceMap(
        num_prb=rows.num_prb,
        symbols=below(rows.num_symbols) << rows.start_symbol,
        dmrs_symbols=functools.reduce(operator.or_, positions),
        without_data=functools.reduce(operator.or_, cdm_groups),
    )


def resources_of(group: UeGroup) -> ResourceMap:
    """In NumPy, as only static fields enter it."""
    return map_resources(row_of(group), group.dmrs.config_type)


def count_ones(members: Any) -> Any:
    if isinstance(members, jax.Array):
        return jax.lax.population_count(members)
    return np.bitwise_count(members).astype(np.int32)


def data_mask(group: UeGroup) -> Bool[np.ndarray, "14 subcarrier"]:
    """Return which elements of a group's allocation carry data.

    >>> from jaxphy import nr
    >>> int(nr.data_mask(nr.UeGroup(nr.Dmrs((2, 11)), num_prb=2)).sum())
    288
    """
    check_group(group)
    subcarriers = resources_of(group).data(np.arange(SYMBOLS_PER_SLOT))[:, None]
    return np.tile(has(subcarriers, np.arange(SUBCARRIERS_PER_PRB)) == 1, group.num_prb)
