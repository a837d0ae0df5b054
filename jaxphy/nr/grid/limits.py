"""A slot's capacities, beside the standard's ranges."""

import functools
from typing import Any

from jaxphy._core import checks
from jaxphy.nr.grid import numerology
from jaxphy.nr.grid.dmrs import COMBS, MAX_DMRS_SYMBOLS
from pallas_kernels.shared.schedule_rules import Limits


def check_limits(
    config_type: Any,
    max_dmrs_length: Any,
    max_layers: Any,
    max_positions: Any,
    max_ues: int,
    whole_pusch: Any,
    extended_cp: Any,
) -> Limits:
    return limits_of(
        checks.static_int("config_type", config_type, 1, 2),
        checks.static_int("max_dmrs_length", max_dmrs_length, 1, 2),
        checks.static_int("max_layers", max_layers, 1, numerology.MAX_LAYERS),
        checks.static_int("max_positions", max_positions, 1, MAX_DMRS_SYMBOLS),
        max_ues,
        checks.flag("whole_pusch", whole_pusch),
        checks.flag("extended_cp", extended_cp),
    )


@functools.cache
def limits_of(
    config_type: int,
    max_dmrs_length: int,
    max_layers: int,
    max_positions: int,
    max_ues: int,
    whole_pusch: bool,
    extended_cp: bool,
) -> Limits:
    return Limits(
        config_type=config_type,
        max_layers=max_layers,
        max_positions=max_positions,
        max_ues=max_ues,
        max_dmrs_length=max_dmrs_length,
        whole_pusch=whole_pusch,
        num_cdm_groups=COMBS[config_type].num_cdm_groups,
        max_prb=numerology.MAX_PRB,
        max_common_prb=numerology.MAX_COMMON_PRB,
        max_prg_size=numerology.MAX_PRG_SIZE,
        max_slot_number=numerology.MAX_SLOT_NUMBER,
        max_n_id=numerology.MAX_N_ID,
        max_pusch_identity=numerology.MAX_PUSCH_IDENTITY,
        max_dmrs_symbols=MAX_DMRS_SYMBOLS,
        symbols_per_slot=numerology.symbols_in_slot(extended_cp),
    )
