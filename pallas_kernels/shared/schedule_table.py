"""How a schedule is stored: one int32 array, with a row of adjacent entries for each group.

A new schedule is then one transfer to the device, and a kernel reads a row in a few loads.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from pallas_kernels.shared.sizes import ceil_div

PER_LAYER = ("ports", "n_id", "n_scid")
ENTRIES_PER_LOAD = 4  # Rows are padded to a multiple of this.


class Columns(NamedTuple):
    """A schedule's columns in the order of a row, or values from them that broadcast together."""

    cell: Any
    start_prb: Any
    num_prb: Any
    num_layers: Any
    num_positions: Any
    prg_size: Any
    dmrs_length: Any
    num_cdm_groups_without_data: Any
    slot_number: Any
    transform_precoding: Any
    hopping: Any
    start_symbol: Any
    num_symbols: Any
    ports: Any
    n_id: Any
    n_scid: Any
    dmrs_positions: Any
    layers_per_ue: Any = None
    mcs: Any = None
    mcs_table: Any = None
    rv: Any = None
    overhead: Any = None
    size: Any = None
    base_graph: Any = None
    lbrm_size: Any = None
    rnti: Any = None
    data_n_id: Any = None
    process: Any = None
    retransmission: Any = None
    # From here on, a column is None if no row can use its feature.
    continues: Any = None
    has_data: Any = None
    num_ack_bits: Any = None
    num_csi1_bits: Any = None
    num_csi2_bits: Any = None
    beta_ack: Any = None
    beta_csi1: Any = None
    beta_csi2: Any = None
    alpha: Any = None
    ptrs_time_density: Any = None
    ptrs_frequency_density: Any = None
    ptrs_re_offset: Any = None
    ptrs_port: Any = None
    ptrs_boost: Any = None
    pi2_bpsk: Any = None
    tpmi: Any = None
    num_antenna_ports: Any = None


PER_UE = tuple(name for name in Columns._field_defaults if name != "continues")
FEATURES = Columns._fields[Columns._fields.index("continues") :]


class RowLayout(NamedTuple):
    max_layers: int
    max_positions: int
    max_ues: int  # 0 if the schedule is only for estimation
    whole_pusch: bool  # whether it has the `FEATURES`

    @property
    def names(self) -> tuple[str, ...]:
        return Columns._fields if self.whole_pusch else Columns._fields[: -len(FEATURES)]

    @property
    def list_lengths(self) -> dict[str, int]:
        """The columns that have several entries in a row."""
        lengths = dict.fromkeys(PER_LAYER, self.max_layers) | dict.fromkeys(PER_UE, self.max_ues)
        return lengths | {"dmrs_positions": self.max_positions}

    @property
    def width(self) -> int:
        used = self.offset(self.names[-1]) + self.max_ues
        return ENTRIES_PER_LOAD * ceil_div(used, ENTRIES_PER_LOAD)

    def offset(self, name: str) -> int:
        place = _places(self)[name]
        return place.start if isinstance(place, slice) else place

    def column(self, table: Any, name: str) -> Any:
        return table[..., _places(self)[name]]

    def unpack(self, table: Any) -> Columns:
        return Columns(*(table[..., place] for place in _places(self).values()))

    def pack(self, xp: Any, given: dict[str, Any], rows: tuple[int, ...]) -> Any:
        """Broadcast columns to `rows` and join them, in order. `xp` is NumPy or `jax.numpy`."""
        if xp is np:
            # NumPy is quick only along a long axis that is contiguous.
            table = np.moveaxis(np.zeros((self.width, *rows), "int32"), 0, -1)
            for name, column in given.items():
                table[..., _places(self)[name]] = column
            return table
        # Each update of a traced table would take a GPU two launches.
        lists = self.list_lengths
        parts = [
            xp.broadcast_to(x if name in lists else x[..., None], (*rows, lists.get(name, 1)))
            for name, x in given.items()
        ]
        padding = xp.zeros((*rows, self.width - sum(x.shape[-1] for x in parts)), "int32")
        return xp.concatenate([*parts, padding], axis=-1, dtype="int32")


@functools.cache
def _places(layout: RowLayout) -> dict[str, int | slice]:
    places: dict[str, int | slice] = {}
    first, lengths = 0, layout.list_lengths
    for name in layout.names:
        places[name] = slice(first, first + lengths[name]) if name in lengths else first
        first += lengths.get(name, 1)
    return places
