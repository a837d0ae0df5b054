"""How a schedule is stored: one int32 array, with a row of adjacent entries for each group.

A new schedule is then one transfer to the device, and a kernel reads a row in a few loads.
"""

from typing import Any, NamedTuple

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
    ports: Any
    n_id: Any
    n_scid: Any
    dmrs_positions: Any


class RowLayout(NamedTuple):
    max_layers: int
    max_positions: int

    @property
    def list_lengths(self) -> dict[str, int]:
        """The columns that have several entries in a row."""
        return dict.fromkeys(PER_LAYER, self.max_layers) | {"dmrs_positions": self.max_positions}

    @property
    def width(self) -> int:
        used = self.offset("dmrs_positions") + self.max_positions
        return ENTRIES_PER_LOAD * ceil_div(used, ENTRIES_PER_LOAD)

    def offset(self, name: str) -> int:
        earlier = Columns._fields[: Columns._fields.index(name)]
        return sum(self.list_lengths.get(other, 1) for other in earlier)

    def column(self, table: Any, name: str) -> Any:
        first, length = self.offset(name), self.list_lengths.get(name)
        return table[..., first] if length is None else table[..., first : first + length]

    def unpack(self, table: Any) -> Columns:
        return Columns(*(self.column(table, name) for name in Columns._fields))

    def pack(self, xp: Any, columns: Columns, rows: tuple[int, ...]) -> Any:
        """Broadcast the columns to `rows` and join them. `xp` is NumPy or `jax.numpy`."""
        parts = [
            xp.broadcast_to(column, (*rows, self.list_lengths[name]))
            if name in self.list_lengths
            else xp.broadcast_to(column, rows)[..., None]
            for name, column in columns._asdict().items()
        ]
        padding = xp.zeros((*rows, self.width - sum(p.shape[-1] for p in parts)), "int32")
        return xp.concatenate([*parts, padding], axis=-1)
