"""A group's layers, arranged by UE."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32

from jaxphy.nr.coding.packed import take
from jaxphy.nr.grid.group import layers_of_ues
from jaxphy.nr.slot.geometry import Slot, leading


class Seats(NamedTuple):
    """UEs with fewer layers than others are padded with empty seats.

    In a schedule, where that arrangement is traced, each layer sits as a UE of its own. Those of
    one UE then pool all that they learn, and so stay alike.
    """

    taken: Bool[Array, "ue layer"]
    cdm_group: Int32[Array, "ue layer"]
    frequency_code: Int32[Array, "ue layer"]
    time_code: Int32[Array, "ue layer"]
    sequence: Int32[Array, "ue layer"]
    pooling: Bool[Array, "ue ue"] | None

    @staticmethod
    def of(slot: Slot, row: Array) -> "Seats":
        layer, exists = seating(slot)
        own = jax.tree.map(lambda x: take(x, row, layer), slot.layers)
        pooling = None if slot.group else (own.ue == own.ue.T) & own.in_use.T
        codes = own.cdm_group, own.frequency_code, own.time_code, own.sequence
        return Seats(own.in_use & exists, *codes, pooling)

    @property
    def in_use(self) -> Bool[Array, " ue"]:
        return self.taken[:, 0]

    @property
    def mixes_sequences(self) -> Bool[Array, ""]:
        """Whether a CDM group holds layers that no cover code can separate."""
        return jnp.any(self._in_one_group() & ~_same(self.sequence))

    @property
    def coded(self) -> Bool[Array, " ue"]:
        """Whether a layer in a UE's CDM groups has the other time code."""
        return self.pooled((self._in_one_group() & ~_same(self.time_code)).any((1, 2, 3)))

    @property
    def paired(self) -> Bool[Array, " ue"]:
        """Likewise the other frequency code."""
        return self.pooled((self._in_one_group() & ~_same(self.frequency_code)).any((1, 2, 3)))

    def pooled(self, values: Array) -> Array:
        """From each seat's share of a sum `[ue, ...]` to its UE's whole."""
        if self.pooling is None:
            return values
        zero = jnp.zeros_like(values)
        return jnp.where(leading(self.pooling, values[None]), values, zero).sum(1, dtype=zero.dtype)

    @property
    def partners(self) -> Bool[Array, "ue layer ue layer"]:
        """Which layers differ only in their frequency code."""
        return self._in_one_group() & ~_same(self.frequency_code) & _same(self.time_code)

    @property
    def time_partners(self) -> Bool[Array, "ue layer ue layer"]:
        """Likewise in their time code."""
        return self._in_one_group() & _same(self.frequency_code) & ~_same(self.time_code)

    def _in_one_group(self) -> Bool[Array, "ue layer ue layer"]:
        return _same(self.cdm_group) & self.taken[:, :, None, None] & self.taken


def seating(slot: Slot) -> tuple[Int32[np.ndarray, "ue layer"], Bool[np.ndarray, "ue layer"]]:
    """The layer in each seat, and whether there can be one."""
    counts = np.array(layers_of_ues(slot.group) if slot.group else [1] * slot.limits.max_layers)
    exists = np.arange(counts.max()) < counts[:, None]
    return (np.cumsum(exists).reshape(exists.shape) - 1).astype(np.int32), exists


def _same(values: Array) -> Bool[Array, "ue layer ue layer"]:
    return values[:, :, None, None] == values
