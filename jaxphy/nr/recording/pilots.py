"""What a search looks for: a PUSCH's pilots across the carrier, in arrays of a fixed shape."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex64, Int32

from jaxphy.nr.grid.carrier import slots_per_frame
from jaxphy.nr.grid.dmrs import MAX_DMRS_SYMBOLS, comb_of
from jaxphy.nr.grid.group import UeGroup, check_group
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.received import check_origin
from jaxphy.nr.modulation.mapping import on_carriers
from jaxphy.nr.slot.geometry import Placed, Slot
from jaxphy.nr.slot.parts import stage, whole
from jaxphy.nr.slot.pilots import pilot_grid
from jaxphy.nr.slot.pusch import Pusch
from jaxphy.nr.slot.schedule import Schedule

Sent = UeGroup | Pusch


def group_of(sent: Sent) -> UeGroup:
    group = sent.group if isinstance(sent, Pusch) else sent
    check_group(group)
    return group


def pieces_of(sent: Sent) -> tuple[UeGroup, ...]:
    return sent.pieces if isinstance(sent, Pusch) else (group_of(sent),)


class Room(NamedTuple):
    """The capacities of a schedule. Whatever fits the same ones shares a compilation."""

    max_groups: int
    max_layers: int
    max_positions: int
    max_dmrs_length: int

    @classmethod
    def for_any_of(cls, sent: Sequence[Sent]) -> Self:
        groups = [group_of(each) for each in sent]
        return cls(
            max(len(pieces_of(each)) for each in sent),
            max(group.num_layers for group in groups),
            max(len(group.dmrs.positions) for group in groups),
            max(group.dmrs.length for group in groups),
        )


class Pilots(NamedTuple):
    values: Complex64[Array, "layer dmrs subcarrier"]  # of unit power; zero if not sent
    symbols: Int32[Array, " dmrs"]
    in_hop: Bool[Array, "hop dmrs"]  # False for padding
    occupied: Bool[Array, "14 subcarrier"]  # by pilots or data
    slot_number: Int32[Array, ""]
    repeat: Bool[Array, ""]  # whether every position has the same sequence

    @property
    def band(self) -> Bool[Array, "dmrs subcarrier"]:
        """The allocation on each DM-RS symbol."""
        return self.occupied[self.symbols] & self.in_hop.any(axis=0)[:, None]


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """A PUSCH on a carrier of `num_prb` that begins at the common resource block `origin`."""

    sent: Sent
    num_prb: int
    origin: Any
    room: Room

    @classmethod
    def of(cls, sent: Sent, num_prb: int, grid_start_prb: Any, room: Room | None = None) -> Self:
        origin = check_place(sent, num_prb, grid_start_prb)
        return cls(sent, num_prb, origin, room or Room.for_any_of([sent]))

    def pilots(self, slot_number: int | None = None) -> Pilots:
        """In its own slot, or in another. A traced allocation that breaks a rule has none."""
        pieces, config_type = pieces_of(self.sent), group_of(self.sent).dmrs.config_type
        schedule = Schedule.from_groups(pieces, **self.room._asdict(), config_type=config_type)
        if slot_number is not None:
            schedule = schedule.replace(slot_number=slot_number)
        return _read_off(Placed(schedule, self.origin[None], 1, self.num_prb))

    def other_slots(self, subcarrier_spacing: float) -> list[int]:
        """The slot numbers in which the pilots would differ."""
        own = int(group_of(self.sent).slot_number)
        return (
            [] if self._repeats else sorted(set(range(slots_per_frame(subcarrier_spacing))) - {own})
        )

    @property
    def pilots_per_layer(self) -> float:
        """The sequence's distinct values, shared among the layers."""
        group = group_of(self.sent)
        count = sum(x.num_prb * len(x.dmrs.symbols) for x in pieces_of(self.sent))
        copies = len(group.dmrs.symbols) if self._repeats else 1
        return count * comb_of(group.dmrs).pilots_per_prb / copies / group.num_layers

    @property
    def _repeats(self) -> bool:
        dmrs = group_of(self.sent).dmrs
        return dmrs.transform_precoding and not dmrs.hopping


def check_place(sent: Sent, num_prb: int, grid_start_prb: Any) -> Any:
    """Check that a carrier of `num_prb` holds the allocation. Return its first PRB."""
    if shape := np.shape(grid_start_prb):
        raise ValueError(f"grid_start_prb must be one number, got shape {shape}")
    for piece in pieces_of(sent):
        origin = check_origin(piece, grid_start_prb, num_prb, "the carrier")
    return origin


@jax.jit
def _read_off(placed: Placed) -> Pilots:
    return _of_slot(Slot.of(placed))


@stage
def _of_slot(slot: Slot) -> Pilots:
    rows, limits = slot.rows, slot.limits
    grid = on_carriers(slot, pilot_grid(whole(slot)))[0]
    is_dmrs = (grid != 0).any(axis=(0, 2))
    size = min(limits.max_positions * limits.max_dmrs_length, MAX_DMRS_SYMBOLS)
    symbols = jnp.nonzero(is_dmrs, size=size)[0].astype(jnp.int32)
    exists = jnp.arange(size) < is_dmrs.sum()

    def spans(first: Array, count: Array, length: int) -> Bool[Array, "group length"]:
        return (jnp.arange(length) >= first[:, None]) & (
            jnp.arange(length) < (first + count)[:, None]
        )

    in_time = spans(rows.start_symbol, rows.num_symbols, SYMBOLS_PER_SLOT)
    in_band = spans(slot.first_prb, rows.num_prb, slot.placed.num_grid_prb)
    occupied = (in_time[:, :, None] & in_band[:, None]).any(axis=0)
    in_first_hop = in_time[0, symbols]
    return Pilots(
        jnp.where(exists[:, None], jnp.sign(grid[:, symbols]), 0),
        symbols,
        jnp.stack([in_first_hop, ~in_first_hop]) & exists,
        occupied.repeat(SUBCARRIERS_PER_PRB, axis=1),
        rows.slot_number[0],
        (rows.transform_precoding[0] == 1) & (rows.hopping[0] == 0),
    )
