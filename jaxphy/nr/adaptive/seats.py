"""A group's layers, arranged by UE."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Int32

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
    pooling: Bool[Array, "ue ue"] | None
    num_layers: Float32[Array, " ue"]  # pooled, and at least 1
    # Which layers differ only in their frequency code, and which only in their time code.
    partners: Bool[Array, "ue layer ue layer"]
    time_partners: Bool[Array, "ue layer ue layer"]
    # Whether a layer in a UE's CDM groups has the other frequency code, or the other time code.
    paired: Bool[Array, " ue"]
    coded: Bool[Array, " ue"]
    mixes_sequences: Bool[Array, ""]  # in a CDM group, so that no cover code separates them

    @staticmethod
    def of(slot: Slot, row: Array) -> "Seats":
        layer, exists = seating(slot)
        own = jax.tree.map(lambda x: take(x, row, layer), slot.layers)
        taken = own.in_use & exists
        pooling = None if slot.group else (own.ue == own.ue.T) & own.in_use.T
        together = _same(own.cdm_group) & taken[:, :, None, None] & taken
        by_frequency, by_time, by_sequence = (
            together & ~_same(x) for x in (own.frequency_code, own.time_code, own.sequence)
        )
        return Seats(
            taken,
            own.cdm_group,
            pooling,
            jnp.maximum(_pooled(pooling, taken.sum(1, dtype=jnp.float32)), 1),
            by_frequency & ~by_time,
            by_time & ~by_frequency,
            _pooled(pooling, by_frequency.any((1, 2, 3))),
            _pooled(pooling, by_time.any((1, 2, 3))),
            by_sequence.any(),
        )

    @property
    def in_use(self) -> Bool[Array, " ue"]:
        return self.taken[:, 0]

    def pooled(self, values: Array) -> Array:
        """From each seat's share of a sum `[ue, ...]` to its UE's whole."""
        return _pooled(self.pooling, values)


def seating(slot: Slot) -> tuple[Int32[np.ndarray, "ue layer"], Bool[np.ndarray, "ue layer"]]:
    """The layer in each seat, and whether there can be one."""
    counts = np.array(layers_of_ues(slot.group) if slot.group else [1] * slot.limits.max_layers)
    exists = np.arange(counts.max()) < counts[:, None]
    return (np.cumsum(exists).reshape(exists.shape) - 1).astype(np.int32), exists


def _pooled(pooling: Bool[Array, "ue ue"] | None, values: Array) -> Array:
    if pooling is None:
        return values
    zero = jnp.zeros_like(values)
    return jnp.where(leading(pooling, values[None]), values, zero).sum(1, dtype=zero.dtype)


def _same(values: Array) -> Bool[Array, "ue layer ue layer"]:
    return values[:, :, None, None] == values
