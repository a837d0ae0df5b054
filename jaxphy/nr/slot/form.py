"""All that is static in a `Pusch`, as rows of a slot, from which its sizes follow."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxphy.nr.coding.rules import enforce
from jaxphy.nr.control.placement import Placement
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.ptrs import FIRST_LAYER
from jaxphy.nr.grid.rows import row_of
from jaxphy.nr.slot.blocks import Contents, contents_of, first_of_ues
from jaxphy.nr.slot.features import feature_rules
from jaxphy.nr.slot.pieces import Piece
from pallas_kernels.shared.schedule_table import PER_LAYER, Columns

_OF_THE_GROUP = "dmrs_length", "num_cdm_groups_without_data", "transform_precoding"
_ZEROS_OF_UES = "rv", "rnti", "data_n_id", "process", "retransmission"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Form:
    """It is hashable. What is a leaf of the `Pusch` is 0 here, and changes no size."""

    config_type: int
    num_prb: int  # of the group
    pieces: tuple[Piece, ...]
    columns: tuple[tuple[str, Any], ...]  # the same in each piece's row

    @classmethod
    def of(cls, group: UeGroup, pieces: Sequence[Piece], of_ues: dict[str, Sequence[int]]) -> Self:
        row, zeros = row_of(group), (0,) * len(of_ues["mcs"])
        columns = {name: getattr(row, name).item() for name in _OF_THE_GROUP}
        columns |= dict.fromkeys(PER_LAYER, (0,) * group.num_layers)
        columns |= {"layers_per_ue": tuple(row.layers_per_ue.tolist())}
        columns |= {name: tuple(x) for name, x in of_ues.items()} | dict.fromkeys(
            _ZEROS_OF_UES, zeros
        )
        return cls(group.dmrs.config_type, group.num_prb, tuple(pieces), tuple(columns.items()))

    @property
    def rows(self) -> Columns:
        """NumPy arrays, with a row for each piece."""
        return _derive(self)[0]

    @property
    def contents(self) -> Contents:
        """Of the first row, `[ue]`: they count all the pieces."""
        return _derive(self)[1]

    @property
    def orders(self) -> list[int]:
        return self.contents.blocks["modulation_order"].tolist()

    @property
    def leads(self) -> list[int]:
        return self.contents.lead.tolist()

    @property
    def lengths(self) -> list[int]:
        """The bits of each UE's code word."""
        return (self.contents.lead + self.contents.blocks["num_coded_bits"]).tolist()

    @property
    def num_symbols(self) -> list[int]:
        return [length // order for length, order in zip(self.lengths, self.orders, strict=True)]

    @property
    def placement(self) -> Placement | None:
        """None without control information."""
        return _place(self)

    def split(self, coded: Array) -> list[Array]:
        """From the UEs' code words end to end."""
        return jnp.split(coded, np.cumsum(self.lengths)[:-1].tolist(), axis=-1)

    def check(self, ports: np.ndarray | None) -> None:
        """`ports` is `[..., layer]`, or None if they are traced."""
        rows = self.rows
        if ports is None and rows.ptrs_port is not None:
            rows = rows._replace(ptrs_port=np.full_like(rows.ptrs_port, FIRST_LAYER))
        contents = contents_of(np, rows, self.config_type)
        shown = {name: x for name, x in rows._asdict().items() if np.ndim(x) == 2}
        for own in (
            rows.ports if ports is None else np.unique(ports.reshape(-1, ports.shape[-1]), axis=0)
        ):
            rows = rows._replace(ports=np.broadcast_to(own, rows.ports.shape))
            rules = feature_rules(np, rows, contents, self.config_type)
            of_ues = {name: x for name, x in shown.items() if x.shape == rows.mcs.shape}
            enforce(rules, rows.layers_per_ue > 0, "UE", **of_ues)


@functools.lru_cache(maxsize=1024)
def _derive(form: Form) -> tuple[Columns, Contents]:
    pieces = form.pieces
    most = max(len(piece.positions) for piece in pieces)
    columns = {name: [value] * len(pieces) for name, value in form.columns} | {
        "num_prb": [piece.num_prb for piece in pieces],
        "start_symbol": [piece.symbols.start for piece in pieces],
        "num_symbols": [len(piece.symbols) for piece in pieces],
        "num_positions": [len(piece.positions) for piece in pieces],
        "dmrs_positions": [(*piece.positions, *[0] * most)[:most] for piece in pieces],
    }
    if len(pieces) > 1:
        columns["continues"] = [piece.continues for piece in pieces]
    given = {name: np.array(values, np.int32) for name, values in columns.items()}
    rows = Columns(**dict.fromkeys(Columns._fields) | given)
    contents = contents_of(np, rows, form.config_type)
    return rows, jax.tree.map(lambda x: np.broadcast_to(x, rows.mcs.shape)[0], contents)


@functools.lru_cache(maxsize=256)
def _place(form: Form) -> Placement | None:
    blocks, word, sizes, _ = form.contents
    if sizes is None:
        return None
    first_bit = first_of_ues(np, np.array(form.lengths, np.int32))
    return Placement.of(sizes, word, blocks["modulation_order"], blocks["num_layers"], first_bit)
