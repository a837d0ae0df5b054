"""A slot as these kernels are told of it. The caller has judged it, so every entry is in range."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.shared.resource_map import ResourceMap
from pallas_kernels.shared.schedule_table import ENTRIES_PER_LOAD
from pallas_kernels.shared.sizes import ceil_div

Row = TypeVar("Row", bound=tuple[Any, ...])


class Group(NamedTuple):
    num_prb: Any  # 0 for padding
    symbols: Any  # as in `ResourceMap`
    dmrs_symbols: Any
    without_data: Any
    first_subcarrier: Any  # in arrays that have the groups end to end
    first_element: Any  # in the grid, at its cell's first antenna and symbol
    num_layers: Any
    num_positions: Any
    positions: Any  # the first symbol of each, in four bits
    dmrs_length: Any
    pattern: Any  # in `time_filter.Tables`
    num_cdm_groups_without_data: Any
    first_pilot: Any  # in the sequence
    slot_number: Any
    transform_precoding: Any
    hopping: Any

    @property
    def resources(self) -> ResourceMap:
        return ResourceMap(*self[:4])

    def position(self, index: Any) -> Array:
        return self.positions >> 4 * index & 15


class Layer(NamedTuple):
    frequency_code: Any
    time_code: Any
    comb_offset: Any
    n_id: Any
    n_scid: Any
    first_of_ue: Any  # the first layer of its UE
    num_in_ue: Any


class Table(NamedTuple):
    """Rows of int32. The accessor below gives a field as a constant if it is the same in all."""

    constants: tuple[tuple[str, int], ...]
    num_rows: int

    def read(self, kind: type[Row], ref: Any, index: Array) -> Row:
        names = kind._fields  # type: ignore[attr-defined]
        width = ref.shape[-1]
        loads = range(0, len(names), ENTRIES_PER_LOAD)
        entries = [
            x for i in loads for x in lanes.gather_vector(ref, width * index + i, ENTRIES_PER_LOAD)
        ]
        known = {name: lanes.spread(jnp.int32(value)) for name, value in self.constants}
        return kind(*(known.get(name, x) for name, x in zip(names, entries, strict=False)))


def pack(rows: tuple[Array, ...], constants: Mapping[str, int]) -> tuple[Table, Array]:
    """From a row's fields, which broadcast together."""
    fields = jnp.broadcast_arrays(*rows)
    spare = ENTRIES_PER_LOAD * ceil_div(len(fields), ENTRIES_PER_LOAD) - len(fields)
    table = jnp.stack([*fields, *[jnp.zeros_like(fields[0])] * spare], axis=-1)
    return Table(tuple(constants.items()), fields[0].size), table
