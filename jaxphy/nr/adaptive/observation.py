"""The pilots of a slot, as sent and as received, arranged by UE and block."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex64, Float32, Int32

from jaxphy._core.phasors import normalised
from jaxphy.nr.adaptive.blocks import Blocks
from jaxphy.nr.grid.dmrs import Dmrs, comb_of
from jaxphy.nr.grid.group import UeGroup, layers_of_ues
from jaxphy.nr.grid.rows import row_of
from jaxphy.nr.slot.pilots import unit_pilots
from pallas_kernels.shared.schedule_rules import sequence_labels

AtPilots = Complex64[Array, "ue symbol layer antenna block pilot"]


class Seats(NamedTuple):
    """Where the layers sit. UEs with fewer layers than others are padded with empty seats."""

    taken: Bool[np.ndarray, "ue layer"]
    cdm_group: Int32[Array, "ue layer"]
    frequency_code: Int32[Array, "ue layer"]
    time_code: Int32[Array, "ue layer"]
    sequence: Int32[Array, "ue layer"]

    @property
    def mixes_sequences(self) -> Bool[Array, ""]:
        """Whether a CDM group holds layers that no cover code can separate."""
        return jnp.any(self._in_one_group() & ~_same(self.sequence))

    def sharing(self, *, frequency_code: bool, time_code: bool) -> Bool[Array, "ue layer ue layer"]:
        """Which layers are in one CDM group, with each of their codes the same or different."""
        return (
            self._in_one_group()
            & (_same(self.frequency_code) == frequency_code)
            & (_same(self.time_code) == time_code)
        )

    def _in_one_group(self) -> Bool[Array, "ue layer ue layer"]:
        return _same(self.cdm_group) & self.taken[:, :, None, None] & self.taken


def _same(values: Array) -> Bool[Array, "ue layer ue layer"]:
    return values[:, :, None, None] == values


class Observation(NamedTuple):
    dmrs: Dmrs
    seats: Seats
    sent: Complex64[Array, "ue symbol layer block pilot"]
    received: Complex64[Array, "cdm_group symbol antenna block pilot"]  # zero on unused groups

    @property
    def num_prb(self) -> int:
        return self.sent.shape[-1] // comb_of(self.dmrs).pilots_per_prb

    @property
    def centre(self) -> float:
        """The subcarrier about which a block's pilots in CDM group 0 are symmetric."""
        return float(comb_of(self.dmrs).subcarriers(self.num_prb).mean())

    @property
    def subcarriers(self) -> Float32[np.ndarray, " pilot"]:
        """Where a block's pilots are, from their centre."""
        return (comb_of(self.dmrs).subcarriers(self.num_prb) - self.centre).astype(np.float32)

    @property
    def num_snapshots(self) -> Float32[np.ndarray, " ue"]:
        return (self.seats.taken.sum(1) * math.prod(self.received.shape[2:4])).astype(np.float32)

    @property
    def num_values(self) -> Float32[Array, ""]:
        """How many resource elements hold pilots."""
        num_groups = self._membership().any((0, 1)).sum(dtype=jnp.float32)
        return num_groups * math.prod(self.received.shape[1:])

    def send(self, h: AtPilots) -> Array:
        """What would be received over a channel, without noise."""
        member = jnp.moveaxis(self._membership(), -1, 0)[:, :, None, :, None, None, None]
        return jnp.where(member, h * self.sent[:, :, :, None], 0).sum((1, 3))

    def despread(self, received: Array) -> AtPilots:
        """The adjoint of `send`."""
        own = received[0][None, :, None]
        for index in range(1, len(received)):
            member = (self.seats.cdm_group == index)[:, None, :, None, None, None]
            own = jnp.where(member, received[index][None, :, None], own)
        return own * self.sent[:, :, :, None].conj()

    def within(self, blocks: Blocks) -> "Observation":
        """Cut blocks out of the observation of a whole allocation."""
        per_prb = comb_of(self.dmrs).pilots_per_prb
        pilots = per_prb * np.array(blocks.starts)[:, None] + np.arange(per_prb * blocks.num_prb)
        sent, received = (
            jnp.take(x[..., 0, :], pilots.astype(np.int32), axis=-1, mode="clip")
            for x in (self.sent, self.received)
        )
        return self._replace(sent=sent, received=received)

    def normalised(self) -> tuple["Observation", Float32[Array, ""]]:
        """Bring the pilots to unit power, and say what their amplitude was."""
        received, amplitude = normalised(self.received, self.num_values)
        return self._replace(received=received), amplitude

    def _membership(self) -> Bool[Array, "ue layer cdm_group"]:
        groups = np.arange(self.dmrs.num_cdm_groups_without_data, dtype=np.int32)
        return (self.seats.cdm_group[..., None] == groups) & self.seats.taken[..., None]


def observe(symbols: Complex64[Array, "antenna symbol subcarrier"], group: UeGroup) -> Observation:
    """Take the whole allocation as one block."""
    dmrs, comb = group.dmrs, comb_of(group.dmrs)
    counts = np.array(layers_of_ues(group))
    taken = np.arange(counts.max()) < counts[:, None]
    layer = (np.cumsum(taken).reshape(taken.shape) - 1).astype(np.int32)
    frequency_code, cdm_group, time_code = comb.split_ports(group.ports[layer])
    sent = jnp.where(taken[..., None, None], unit_pilots(group)[layer], 0).swapaxes(1, 2)

    allocation, pilots = symbols.swapaxes(0, 1), comb.subcarriers(group.num_prb)
    received = jnp.stack(
        [
            jnp.where((cdm_group == i).any(), allocation[..., pilots + i * comb.group_spacing], 0)
            for i in range(dmrs.num_cdm_groups_without_data)
        ]
    )
    seats = Seats(
        taken,
        cdm_group,
        frequency_code,
        time_code,
        sequence_labels(jnp, row_of(group))[layer],
    )
    return Observation(dmrs, seats, sent[..., None, :], received[..., None, :])
