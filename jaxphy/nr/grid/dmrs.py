"""The DM-RS pattern: where pilots sit and how ports share them (TS 38.211 §6.4.1.1.3)."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxphy._core import checks
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT

MAX_DMRS_SYMBOLS = 4
HOPPING_MODES = (None, "group", "sequence")  # Arrays hold a mode as its place here.
Hopping = Literal["group", "sequence"] | None


class Comb(NamedTuple):
    """The subcarriers of one configuration type. Pilots come in pairs that carry a cover code."""

    pair_spacing: int  # from one pair to the next
    pilot_gap: int  # within a pair
    group_spacing: int  # from one CDM group to the next

    @property
    def num_cdm_groups(self) -> int:
        return self.pair_spacing // 2

    @property
    def pilots_per_prb(self) -> int:
        return 2 * SUBCARRIERS_PER_PRB // self.pair_spacing

    @property
    def max_offset(self) -> int:
        """How far the last CDM group sits above the first."""
        return self.group_spacing * (self.num_cdm_groups - 1)

    def subcarriers(self, num_prb: int) -> np.ndarray:
        """The pilot subcarriers of CDM group 0."""
        pair, member = np.divmod(np.arange(self.pilots_per_prb * num_prb, dtype=np.int32), 2)
        return self.pair_spacing * pair + self.pilot_gap * member

    def split_ports(self, ports: Any) -> tuple[Any, Any, Any]:
        """Return each port's frequency code, CDM group and time code."""
        if self.num_cdm_groups == 2:  # XLA would launch a kernel just for a division.
            return ports & 1, ports >> 1 & 1, ports >> 2
        return ports % 2, ports // 2 % self.num_cdm_groups, ports // (2 * self.num_cdm_groups)


COMBS = {1: Comb(4, 2, 1), 2: Comb(6, 1, 2)}


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class Dmrs:
    """A DM-RS pattern. It is static: each distinct pattern compiles once.

    Attributes:
        symbols: The DM-RS symbols of the slot, ascending; see `dmrs_symbols`.
        length: 1, or 2 if `symbols` lists adjacent pairs.
        config_type: 1 (two combs) or 2 (three groups of adjacent subcarriers).
        num_cdm_groups_without_data: 1 to 2 for type 1, 1 to 3 for type 2. Pilots have this many
            times the energy of data.
        transform_precoding: Whether the PUSCH is DFT-s-OFDM, whose pilots are low-PAPR sequences.
            It needs type 1 with 2 CDM groups without data.
        hopping: With transform precoding, "group" or "sequence" changes the sequence from one
            position to the next.
    """

    symbols: tuple[int, ...]
    length: int
    config_type: int
    num_cdm_groups_without_data: int
    transform_precoding: bool
    hopping: Hopping

    def __init__(
        self,
        symbols: Sequence[int],
        length: int = 1,
        config_type: int = 1,
        num_cdm_groups_without_data: int = 2,
        transform_precoding: bool = False,
        hopping: Hopping = None,
    ) -> None:
        symbols = checks.static_ints("symbols", symbols, 0, SYMBOLS_PER_SLOT - 1)
        length = checks.static_int("length", length, 1, 2)
        config_type = checks.static_int("config_type", config_type, 1, 2)
        num_cdm_groups_without_data = checks.static_int(
            f"num_cdm_groups_without_data of DM-RS type {config_type}",
            num_cdm_groups_without_data,
            1,
            COMBS[config_type].num_cdm_groups,
        )
        if not 1 <= len(symbols) <= MAX_DMRS_SYMBOLS or list(symbols) != sorted(set(symbols)):
            raise ValueError(
                f"symbols must list 1 to {MAX_DMRS_SYMBOLS} distinct DM-RS symbols in ascending "
                f"order, got {symbols}"
            )
        if length == 2 and symbols[1::2] != tuple(first + 1 for first in symbols[::2]):
            raise ValueError(
                "with length 2, symbols must list both symbols of each adjacent pair, such as "
                f"(2, 3, 10, 11), got {symbols}"
            )
        transform_precoding = checks.flag("transform_precoding", transform_precoding)
        if transform_precoding and (config_type, num_cdm_groups_without_data) != (1, 2):
            raise ValueError(
                "transform precoding needs config_type=1 and num_cdm_groups_without_data=2, got "
                f"{config_type} and {num_cdm_groups_without_data}"
            )
        if hopping is not None:
            checks.choice("hopping", hopping, ("group", "sequence"))
            if not transform_precoding:
                raise ValueError(f"hopping={hopping!r} needs transform_precoding=True")
        vars(self).update(
            symbols=symbols,
            length=length,
            config_type=config_type,
            num_cdm_groups_without_data=num_cdm_groups_without_data,
            transform_precoding=transform_precoding,
            hopping=hopping,
        )

    @property
    def positions(self) -> tuple[int, ...]:
        """The first symbol of each single or double symbol. There is one estimate for each."""
        return self.symbols[:: self.length]

    def replace(self, **changes: Any) -> "Dmrs":
        """Return a copy with some fields changed, checked like a new one."""
        return dataclasses.replace(self, **changes)


def comb_of(dmrs: Dmrs) -> Comb:
    return COMBS[dmrs.config_type]


def broken_rule(dmrs: Dmrs, port: int) -> str | None:
    """Say why the pattern cannot carry `port`, if it cannot."""
    comb = comb_of(dmrs)
    _, cdm_group, time_code = comb.split_ports(port)
    if time_code > 1:
        return f"DM-RS type {dmrs.config_type} has ports 0..{4 * comb.num_cdm_groups - 1}"
    if time_code >= dmrs.length:
        return "its time cover code needs double-symbol DM-RS (length=2)"
    if cdm_group >= dmrs.num_cdm_groups_without_data:
        return (
            f"it is in CDM group {cdm_group}, which needs num_cdm_groups_without_data of at least "
            f"{cdm_group + 1}, got {dmrs.num_cdm_groups_without_data}"
        )
    return None
