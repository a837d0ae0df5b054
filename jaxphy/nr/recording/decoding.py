"""Grants from grids to each UE's outcome, with the reason for any failure."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.link.receiver import receive, receive_schedule
from jaxphy.nr.link.results import Received, ReceivedSchedule
from jaxphy.nr.recording.diagnosis import Diagnosis, diagnose_grid
from jaxphy.nr.recording.pilots import Room, Target
from jaxphy.nr.recording.synchronization import Synchronization
from jaxphy.nr.slot.listing import needs_whole_pusch
from jaxphy.nr.slot.pusch import Pusch, block_sizes, control_sizes
from jaxphy.nr.slot.schedule import Schedule

NOT_RECORDED = Diagnosis(
    "no energy",
    "its slot is not in the file; list the grants in order of time, or give each its frame_number",
)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Of one UE. `bits` has the transport block as "tb", and each part of the UCI."""

    crc_ok: bool
    bits: dict[str, np.ndarray]
    uci_ok: dict[str, bool]
    sinr_db: float = math.nan
    frequency_offset: float = math.nan
    timing_advance: float = math.nan
    diagnosis: Diagnosis | None = None

    def explained(self, why: Diagnosis) -> "Outcome":
        """Short control information has no CRC, so it is trusted only beside its pilots."""
        is_absent = why.cause != "no crc" and why.is_certain
        if self.crc_ok and (len(self.bits["tb"]) or not is_absent):
            return self
        uci_ok = {part: is_ok and not is_absent for part, is_ok in self.uci_ok.items()}
        return dataclasses.replace(self, crc_ok=False, uci_ok=uci_ok, diagnosis=why)


class Attempt(NamedTuple):
    """Of the grant with this place in the list."""

    grant: int
    outcomes: list[Outcome]
    grid: Any = None
    synchronization: Synchronization | None = None

    @property
    def num_passed(self) -> int:
        return sum(outcome.crc_ok for outcome in self.outcomes)

    @property
    def all_passed(self) -> bool:
        return self.num_passed == len(self.outcomes)

    def explained(self, diagnoses: Sequence[Diagnosis]) -> "Attempt":
        pairs = zip(self.outcomes, diagnoses, strict=True)
        return self._replace(outcomes=[outcome.explained(why) for outcome, why in pairs])


class Decoder:
    """Receives any of a list of grants. Unlike ones go through schedules, to share one compile."""

    def __init__(
        self,
        grants: Sequence[Pusch],
        num_prb: int,
        estimator: Any,
        *,
        subcarrier_spacing: float,
        grid_start_prb: int,
        **options: Any,
    ) -> None:
        self.grants, self._room = grants, Room.for_any_of(grants)
        self.targets = [Target.of(x, num_prb, grid_start_prb, self._room) for x in grants]
        self._estimator, self._spacing = estimator, subcarrier_spacing
        self._options: dict[str, Any] = options | {
            "subcarrier_spacing": subcarrier_spacing,
            "grid_start_prb": grid_start_prb,
        }
        are_alike = len(set(map(jax.tree.structure, grants))) == 1
        self._by_schedule = not are_alike and estimator in ("auto", "mmse")
        self._whole_pusch = any(map(needs_whole_pusch, grants))

    def are_same(self, one: int, other: int) -> bool:
        pair = self.grants[one], self.grants[other]
        are_alike = len(set(map(jax.tree.structure, pair))) == 1
        return are_alike and jax.tree.all(jax.tree.map(np.array_equal, *pair))

    def receive(self, grant: int, grid: Any) -> Received:
        return receive(grid, self.grants[grant], self._estimator, **self._options)

    def attempt(self, grant: int, grid: Any) -> Attempt:
        pusch = self.grants[grant]
        result: Received | ReceivedSchedule
        if self._by_schedule:
            schedule = Schedule.from_pusch(
                [pusch],
                **self._room._asdict(),
                config_type=pusch.group.dmrs.config_type,
                whole_pusch=self._whole_pusch,
            )
            result = receive_schedule(grid[None], schedule, self._estimator, **self._options)
            bits = [result.unpack(part) for part in ("data", "ack", "csi1", "csi2")]
        else:
            result = self.receive(grant, grid)
            bits = jax.device_get(
                [result.bits, result.ack_bits, result.csi1_bits, result.csi2_bits]
            )
        flags = result.crc_ok, result.ack_ok, result.csi1_ok, result.csi2_ok
        (crc_ok, *uci_ok), signal = jax.device_get((flags, result.signal))
        outcomes = [
            Outcome(
                bool(crc_ok[ue]),
                {part: own[ue] for part, own in zip(("tb", *PARTS), bits, strict=True)},
                {part: bool(own[ue]) for part, own in zip(PARTS, uci_ok, strict=True)},
                float(signal.sinr_db[ue]),
                float(signal.frequency_offset[ue]),
                float(signal.timing_advance[ue]),
            )
            for ue in range(len(pusch.mcs))
        ]
        return Attempt(grant, outcomes, grid)

    def unheard(self, grant: int, diagnosis: Diagnosis | None = None) -> Attempt:
        """For a grant that there is nothing to decode of."""
        pusch = self.grants[grant]
        sizes = {"tb": block_sizes(pusch)} | {part: control_sizes(pusch, part) for part in PARTS}
        outcomes = [
            Outcome(
                False,
                {part: np.zeros(of_ues[ue], np.uint8) for part, of_ues in sizes.items()},
                dict.fromkeys(PARTS, False),
                diagnosis=diagnosis,
            )
            for ue in range(len(pusch.mcs))
        ]
        return Attempt(grant, outcomes)

    def explain(self, attempt: Attempt) -> Attempt:
        if attempt.all_passed and all(self.grants[attempt.grant].has_data):
            return attempt
        grid, target = np.asarray(attempt.grid), self.targets[attempt.grant]
        return attempt.explained(diagnose_grid(grid, target, self._spacing))


def decode_grids(decoder: Decoder, grids: Sequence[np.ndarray | None]) -> Iterator[Attempt]:
    """Each grant's grid is `[antenna, symbol, subcarrier]`, or None if the file lacks it."""
    for grant, grid in enumerate(grids):
        if grid is None:
            yield decoder.unheard(grant, NOT_RECORDED)
        else:
            finite = np.where(np.isfinite(grid), grid, 0)
            yield decoder.explain(decoder.attempt(grant, finite))
