"""The keys of a settings file: their types, their defaults, and the calls that they feed."""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from jaxphy._core import checks
from jaxphy.nr.estimation.design import design_filters
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.grid.carrier import slots_per_frame
from jaxphy.nr.grid.dmrs import Dmrs
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import (
    MAX_COMMON_PRB,
    MAX_LAYERS,
    MAX_PRB,
    SYMBOLS_PER_SLOT,
    symbols_in_slot,
)


def integer_in(low: int, high: int) -> Meta:
    return Meta(ge=low, le=high, description=f"an integer in {low}..{high}")


def described(text: str) -> Meta:
    return Meta(description=text)


# A description completes the error "... must be". Rules that join keys are left to the calls.
Integer = Annotated[int, described("an integer")]
Integers = Annotated[int | list[int], described("an integer or a flat list of them")]
Real = Annotated[float, described("a single number")]
Flag = Annotated[bool, described("true or false")]
Prb = Annotated[int, integer_in(0, MAX_COMMON_PRB - 1)]
Hopping = Annotated[Literal["none", "group", "sequence"], described("none, group or sequence")]
Delay = Annotated[Literal["tracked", "fixed"], described("tracked or fixed")]
Kilohertz = Annotated[float, Meta(ge=15, le=960, description="in 15..960, such as 30")]


class Settings(msgspec.Struct, frozen=True):
    dmrs_symbols: Integers
    dmrs_length: Annotated[int, integer_in(1, 2)] = 1
    config_type: Integer = 1
    num_cdm_groups_without_data: Integer = 2
    transform_precoding: Flag = False
    hopping: Hopping = "none"
    ports: Integers = 0
    layers_per_ue: Integers | None = None  # one UE
    prg_size: Integer | None = None  # one precoder
    start_prb: Prb | None = None  # where the grid begins
    num_prb: Integer | None = None  # the rest of the grid
    grid_start_prb: Prb = 0
    start_symbol: Annotated[int, integer_in(0, SYMBOLS_PER_SLOT - 1)] = 0
    num_symbols: Integer | None = None  # the rest of the slot
    slot_number: Integer = 0
    n_id: Integers = 0
    dmrs_n_id: Integers | None = None  # n_id
    n_scid: Integers = 0
    bwp_num_prb: Annotated[int, integer_in(1, MAX_PRB)] | None = None  # a grid shows its own
    subcarrier_spacing_khz: Kilohertz = 30
    extended_cp: Flag = False
    delay: Delay = "tracked"
    delay_width: Real = 1e-6
    delay_center: Real | None = None
    noise_var: Real = 1e-3

    @property
    def subcarrier_spacing(self) -> float:
        return 1e3 * self.subcarrier_spacing_khz

    def group(self, num_grid_prb: int) -> UeGroup:
        start_prb = self.grid_start_prb if self.start_prb is None else self.start_prb
        other_prbs = max(self.grid_start_prb + num_grid_prb - start_prb, 1)
        other_symbols = symbols_in_slot(self.extended_cp) - self.start_symbol
        khz, last_slot = self.subcarrier_spacing_khz, slots_per_frame(self.subcarrier_spacing) - 1
        checks.static_int(f"slot_number at {khz:g} kHz", self.slot_number, 0, last_slot)
        return UeGroup(
            self._dmrs(),
            other_prbs if self.num_prb is None else self.num_prb,
            start_symbol=self.start_symbol,
            num_symbols=other_symbols if self.num_symbols is None else self.num_symbols,
            layers_per_ue=None if self.layers_per_ue is None else listed(self.layers_per_ue),
            prg_size=self.prg_size,
            extended_cp=self.extended_cp,
            ports=self.ports,
            start_prb=start_prb,
            slot_number=self.slot_number,
            n_id=self._for_each_layer(self.n_id if self.dmrs_n_id is None else self.dmrs_n_id),
            n_scid=self._for_each_layer(self.n_scid),
        )

    def filters(self) -> Filters:
        spacing = self.subcarrier_spacing
        return design_filters(
            spacing, self.delay_width, self.noise_var, self.config_type, self.delay_center
        )

    def _for_each_layer(self, identity: int | list[int]) -> int | list[int]:
        """It may come once for each UE."""
        if len(listed(identity)) != len(counts := listed(self.layers_per_ue or [])):
            return identity
        return np.repeat(identity, np.clip(counts, 0, MAX_LAYERS)).tolist()

    def _dmrs(self) -> Dmrs:
        return Dmrs(
            checks.static_ints("dmrs_symbols", listed(self.dmrs_symbols), 0, SYMBOLS_PER_SLOT - 1),
            self.dmrs_length,
            self.config_type,
            self.num_cdm_groups_without_data,
            self.transform_precoding,
            None if self.hopping == "none" else self.hopping,
        )


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
