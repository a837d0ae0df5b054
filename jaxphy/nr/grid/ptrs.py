"""Phase-tracking reference signals for CP-OFDM (TS 38.211 §6.4.1.2, TS 38.214 §6.2.3.1).

`xp` is NumPy or `jax.numpy`. The offsets of Table 6.4.1.2.2.1-1 were read from V18.7.0.
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxphy._core import checks
from jaxphy._files.tables import table
from jaxphy.nr.coding.rules import Rule, in_range, one_of, require
from jaxphy.nr.grid.dmrs import COMBS
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from pallas_kernels.shared.resource_map import has

FIRST_LAYER = -1  # as a port in a table
_MAX_PORT = 5
_NUM_OFFSETS = 4


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Ptrs:
    """A UE's PT-RS: sparse pilots between its DM-RS, which show each symbol's phase. Static.

    Attributes:
        time_density: They are in every 1, 2 or 4 symbols,
        frequency_density: and in every 2 or 4 PRBs.
        re_offset: `resourceElementOffset`, 0 to 3, which picks their subcarrier.
        port: The DM-RS port whose layer sends them. None is the UE's first layer.
        boost: Whether `ptrs-Power` is 01, which gives them the power of all the UE's layers.
    """

    time_density: int = 1
    frequency_density: int = 2
    re_offset: int = 0
    port: int | None = None
    boost: bool = False

    def __post_init__(self) -> None:
        for name in ("time_density", "frequency_density", "re_offset"):
            vars(self)[name] = checks.static_int(name, getattr(self, name), 0, SYMBOLS_PER_SLOT)
        if self.port is not None:
            vars(self)["port"] = checks.static_int("port", self.port, 0, _MAX_PORT)
        vars(self)["boost"] = checks.flag("boost", self.boost)
        require(ptrs_rules(ptrs_columns(self)), **ptrs_columns(self))

    def replace(self, **changes: Any) -> "Ptrs":
        """Return a copy with some fields changed, checked like a new one."""
        return dataclasses.replace(self, **changes)


def ptrs_columns(ptrs: Ptrs) -> dict[str, int]:
    values = vars(ptrs) | {"port": FIRST_LAYER if ptrs.port is None else ptrs.port}
    return {f"ptrs_{name}": int(value) for name, value in values.items()}


def ptrs_rules(columns: dict[str, Any]) -> list[Rule]:
    """For a UE that has PT-RS."""
    return [
        one_of("ptrs_time_density", columns["ptrs_time_density"], (1, 2, 4)),
        one_of("ptrs_frequency_density", columns["ptrs_frequency_density"], (2, 4)),
        in_range("ptrs_re_offset", columns["ptrs_re_offset"], 0, _NUM_OFFSETS - 1),
        in_range("ptrs_boost", columns["ptrs_boost"], 0, 1),
    ]


def ptrs_symbols(xp: Any, symbols: Any, dmrs_symbols: Any, time_density: Any) -> Any:
    """The set of those that carry it. A density of 0 gives none."""
    free, found, due = xp.where(time_density > 0, symbols & ~dmrs_symbols, 0), 0, 0
    for symbol in range(SYMBOLS_PER_SLOT):
        carries = xp.where(due <= symbol, has(free, symbol), 0)
        found |= carries << symbol
        due = xp.where(carries | has(dmrs_symbols, symbol) == 1, symbol + time_density, due)
    return found


def ptrs_prb(xp: Any, num_prb: Any, frequency_density: Any, rnti: Any) -> Any:
    """The first that carries it, counted over the scheduled PRBs."""
    return rnti % ((num_prb - 1) % xp.maximum(frequency_density, 1) + 1)


def ptrs_subcarrier(xp: Any, config_type: int, port: Any, re_offset: Any) -> Any:
    return xp.take(_subcarriers(config_type), _NUM_OFFSETS * port + re_offset, mode="clip")


def max_ptrs_port(config_type: int) -> int:
    return 2 * COMBS[config_type].num_cdm_groups - 1


@functools.cache
def _subcarriers(config_type: int) -> np.ndarray:
    rows = [
        x for x in table(__package__, "ptrs_re_offsets") if int(x["config_type"]) == config_type
    ]
    return np.array([int(x[f"offset_{i}"]) for x in rows for i in range(_NUM_OFFSETS)], np.int32)
