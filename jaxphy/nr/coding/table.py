"""A padded table of transport blocks, in which only the capacities are static."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float32, Int32

from jaxphy._core import checks
from jaxphy._core.struct import Struct, static
from jaxphy.nr.coding.block import TransportBlock
from jaxphy.nr.coding.layout import MAX_CAPACITY, Capacities, Layout, Sizes, lay_out
from jaxphy.nr.coding.rules import Rule, enforce, in_range, one_of
from jaxphy.nr.coding.scrambling import MAX_N_ID, MAX_RNTI
from jaxphy.nr.coding.segmentation import MAX_BITS, MIN_LBRM_SIZE, choose_base_graph, segment
from jaxphy.nr.coding.words import MAX_RV, Transmission
from jaxphy.nr.grid.group import Integers
from jaxphy.nr.grid.numerology import MAX_LAYERS_PER_UE, MODULATION_ORDERS
from pallas_kernels.shared.sizes import ceil_div

MAX_BLOCKS = 2**16
_DEFAULT_BITS, _DEFAULT_CODED_BITS = 2**21, 2**22
_LEAST_BITS_PER_FURTHER_CODE_BLOCK = 3792
_WIDEST = (-(2**31), 2**31 - 2)  # Padding may hold anything.


class BlockTable(Struct):
    """Transport blocks of any sizes, one to a row. `from_blocks` builds one from `TransportBlock`s.

    Tables with the same number of rows and the same capacities share one compilation. The columns
    broadcast to `[row]`, and may be traced. A row with `size=0` is padding.

    Attributes:
        max_bits: Room for the sum of the sizes, each rounded up to whole bytes. Static.
        max_coded_bits: Room for the sum of `num_coded_bits`. Static.
        size, num_coded_bits, modulation_order, code_rate, num_layers: As in `TransportBlock`.
        lbrm_size: Likewise, with 0 for no limit.
        rnti, n_id, rv: As in `encode`.
        process: The HARQ process in a `SoftPool`, or −1 for none.
        retransmission: Whether to combine with what that process holds. If not, that is dropped.

    Raises:
        ValueError: A row breaks a rule, or the rows exceed a capacity. If any column is traced,
            such a row is marked in `valid` instead.
    """

    max_bits: int = static()
    max_coded_bits: int = static()
    size: Int32[Array, "... row"]
    num_coded_bits: Int32[Array, "... row"]
    modulation_order: Int32[Array, "... row"]
    code_rate: Float32[Array, "... row"]
    num_layers: Int32[Array, "... row"]
    lbrm_size: Int32[Array, "... row"]
    rnti: Int32[Array, "... row"]
    n_id: Int32[Array, "... row"]
    rv: Int32[Array, "... row"]
    process: Int32[Array, "... row"]
    retransmission: Bool[Array, "... row"]
    _layout: Layout

    def __init__(
        self,
        *,
        size: Integers,
        num_coded_bits: Integers,
        modulation_order: Integers,
        code_rate: ArrayLike | Sequence[float],
        num_layers: Integers = 1,
        lbrm_size: Integers = 0,
        rnti: Integers = 1,
        n_id: Integers = 1,
        rv: Integers = 0,
        process: Integers = -1,
        retransmission: ArrayLike | Sequence[bool] = False,
        max_bits: int = _DEFAULT_BITS,
        max_coded_bits: int = _DEFAULT_CODED_BITS,
    ) -> None:
        max_bits = checks.static_int("max_bits", checks.whole(max_bits), 1, MAX_CAPACITY)
        max_coded_bits = checks.whole(max_coded_bits)
        max_coded_bits = checks.static_int("max_coded_bits", max_coded_bits, 1, MAX_CAPACITY)
        integers = {
            "size": size,
            "num_coded_bits": num_coded_bits,
            "modulation_order": modulation_order,
            "num_layers": num_layers,
            "lbrm_size": lbrm_size,
            "rnti": rnti,
            "n_id": n_id,
            "rv": rv,
            "process": process,
        }
        columns = _as_rows(
            **{name: checks.integers(name, x, *_WIDEST) for name, x in integers.items()},
            code_rate=checks.array("code_rate", code_rate, "iuf").astype(np.float32),
            retransmission=checks.array("retransmission", retransmission, "b"),
        )
        max_code_blocks = len(columns["size"]) + max_bits // _LEAST_BITS_PER_FURTHER_CODE_BLOCK
        capacities = Capacities(ceil_div(max_bits, 8), max_coded_bits, max_code_blocks)
        self._set(
            max_bits=max_bits,
            max_coded_bits=max_coded_bits,
            **_as_leaves(columns | {"_layout": _checked_layout(columns, capacities)}),
        )

    @classmethod
    def from_blocks(
        cls,
        blocks: Sequence[TransportBlock],
        *,
        rnti: Integers = 1,
        n_id: Integers = 1,
        rv: Integers = 0,
        process: Integers = -1,
        retransmission: ArrayLike | Sequence[bool] = False,
        max_blocks: int = 192,
        max_bits: int = _DEFAULT_BITS,
        max_coded_bits: int = _DEFAULT_CODED_BITS,
    ) -> Self:
        """Give each block a row, in order, and pad the table to `max_blocks` rows.

        Give each other column once, or once for each block. The default capacities hold any
        slot of one carrier with up to four layers.
        """
        max_blocks = checks.static_int("max_blocks", max_blocks, 1, MAX_BLOCKS)
        if not isinstance(blocks, Sequence):
            raise ValueError(
                f"blocks must be a list of TransportBlocks, got {type(blocks).__name__}"
            )
        if len(blocks) > max_blocks:
            raise ValueError(f"got {len(blocks)} blocks for max_blocks={max_blocks}; raise it")
        for index, block in enumerate(blocks):
            checks.instance(f"blocks[{index}]", block, TransportBlock, "see its from_mcs")

        spare = [0] * (max_blocks - len(blocks))
        names = "size", "num_coded_bits", "modulation_order", "code_rate", "num_layers", "lbrm_size"
        given = {
            "rnti": rnti,
            "n_id": n_id,
            "rv": rv,
            "process": process,
            "retransmission": retransmission,
        }
        columns: dict[str, Any] = {n: [getattr(b, n) or 0 for b in blocks] + spare for n in names}
        columns |= {n: _padded(n, x, len(blocks), max_blocks) for n, x in given.items() if blocks}
        return cls(**columns, max_bits=max_bits, max_coded_bits=max_coded_bits)

    @property
    def valid(self) -> Bool[Array, "... row"]:
        """False for padding, and for a traced row that breaks a rule or does not fit."""
        return self._layout.valid

    @property
    def first_byte(self) -> Int32[Array, "... row"]:
        """Where each row starts among the packed bits. Rows lie end to end."""
        return self._layout.starts.byte

    @property
    def first_coded_bit(self) -> Int32[Array, "... row"]:
        """Likewise among the coded bits, or their LLRs."""
        return self._layout.starts.coded_bit

    @property
    def first_code_block(self) -> Int32[Array, "... row"]:
        """Likewise among the code blocks."""
        return self._layout.starts.code_block

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that `vmap`, or stacking the leaves, gave it."""
        return self.size.shape[:-1]

    def split(self, coded: ArrayLike) -> list[np.ndarray]:
        """On the host: each row's part of `[..., max_coded_bits]` bits or LLRs."""
        values = checks.host_array("coded", coded, "biuf")
        if values.shape[-1:] != (self.max_coded_bits,):
            raise ValueError(
                f"coded must be [..., {self.max_coded_bits}], got shape {values.shape}"
            )
        return [
            values[..., part]
            for part in spans(self.first_coded_bit, self.num_coded_bits, self.size)
        ]

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some columns changed, checked like a new one.

        A column may leave out the padding at the end, unless `size` is traced.
        """
        if not (checks.is_traced(self.size) or self.batch_shape):
            count, num_rows = len(np.trim_zeros(np.asarray(self.size), "b")), len(self.size)
            short = {
                n: x for n, x in changes.items() if checks.array(n, x, "biufc").shape == (count,)
            }
            changes |= {name: _padded(name, x, count, num_rows) for name, x in short.items()}
        fields = {name: value for name, value in vars(self).items() if name != "_layout"}
        return type(self)(**(fields | changes))


def spans(starts: Any, lengths: Any, sizes: Any) -> list[slice]:
    """On the host: a slice for each row, up to the padding at the end."""
    starts, lengths, sizes = (
        checks.host_array("the table", x, "iu") for x in (starts, lengths, sizes)
    )
    if sizes.ndim != 1:
        raise ValueError(f"take one table of the batch {sizes.shape[:-1]} first, with jax.tree.map")
    count = len(np.trim_zeros(sizes, "b"))
    lengths = np.where(sizes > 0, np.maximum(lengths, 0), 0).tolist()
    return [slice(a, a + n) for a, n in zip(starts.tolist()[:count], lengths, strict=False)]


def check_table(table: Any) -> None:
    checks.instance("table", table, BlockTable, "build one with nr.BlockTable.from_blocks")


def layout_of(table: BlockTable) -> Layout:
    return table._layout


def sent_in(table: BlockTable) -> Transmission:
    return Transmission(table.rnti, table.n_id, table.rv)


def with_leads(table: BlockTable, leads: Int32[Array, " row"]) -> BlockTable:
    """A traced table in which each row's coded bits come after so many others."""
    layout, moved = table._layout, copy.copy(table)
    num_coded_bits = jnp.where(table.size != 0, table.num_coded_bits, 0)
    sizes = _sizes(jnp, vars(table))._replace(num_coded_bits=num_coded_bits, lead=leads)
    moved._set(_layout=lay_out(jnp, sizes, layout.valid, layout.capacities))
    return moved


def _padded(name: str, column: Any, num_blocks: int, num_rows: int) -> Any:
    value = checks.array(name, column, "biufc")
    if not value.ndim:
        return value
    xp: Any = jnp if checks.is_traced(value) else np
    return xp.pad(checks.one_or_each(name, value, num_blocks, "blocks"), (0, num_rows - num_blocks))


def _as_rows(**columns: Any) -> dict[str, Any]:
    lengths = {len(x) for x in columns.values() if x.ndim} - {1} or {1}
    if len(lengths) > 1 or any(x.ndim > 1 for x in columns.values()):
        examples = {x.shape: name for name, x in reversed(columns.items()) if x.ndim}
        found = ", ".join(f"{name} has {shape}" for shape, name in reversed(examples.items()))
        raise ValueError(f"columns must be one value, or one for each row, but {found}")
    count = checks.static_int("the number of rows", lengths.pop(), 1, MAX_BLOCKS)
    xp: Any = jnp if checks.is_traced(columns) else np
    return {name: xp.broadcast_to(x, (count,)) for name, x in columns.items()}


def _as_leaves(tree: Any) -> Any:
    """Concrete ones stay so inside `jit`."""
    if checks.is_traced(tree):
        return tree
    with jax.ensure_compile_time_eval():
        return jax.device_put(tree)


def _checked_layout(columns: dict[str, Any], capacities: Capacities) -> Layout:
    xp: Any = jnp if checks.is_traced(columns) else np
    size, in_use = columns["size"], columns["size"] != 0
    sizes = _sizes(xp, columns)
    is_sound = enforce(size_rules(xp, columns) + transmission_rules(columns), in_use, **columns)
    layout = lay_out(
        xp,
        sizes._replace(num_coded_bits=xp.where(in_use, sizes.num_coded_bits, 0)),
        is_sound,
        capacities,
    )
    if xp is np and (layout.valid != in_use).any():
        num_bits, num_coded = (
            x[in_use].sum(dtype=np.int64) for x in (8 * ceil_div(size, 8), sizes.num_coded_bits)
        )
        raise ValueError(
            f"the rows need max_bits={num_bits} and max_coded_bits={num_coded}, but the table has "
            f"{8 * capacities.max_bytes} and {capacities.max_coded_bits}; raise them"
        )
    return layout


def _sizes(xp: Any, columns: dict[str, Any]) -> Sizes:
    base_graph = choose_base_graph(xp, columns["size"], columns["code_rate"])
    derived = {"base_graph": base_graph, "lead": 0}
    return Sizes(*((columns | derived)[name] for name in Sizes._fields))


def size_rules(xp: Any, columns: dict[str, Any]) -> list[Rule]:
    size, num_coded_bits, order, num_layers, base_graph, lbrm_size, _ = _sizes(xp, columns)
    total, count, *_ = segment(xp, xp.clip(size, 1, MAX_BITS), base_graph)
    step, rate = xp.maximum(order * num_layers, 1), columns["code_rate"]
    is_limit = (lbrm_size >= xp.maximum(size, MIN_LBRM_SIZE)) & (lbrm_size <= MAX_BITS)
    return [
        in_range("size", size, 0, MAX_BITS),
        in_range("num_coded_bits", num_coded_bits, 1, MAX_BITS),
        in_range("num_layers", num_layers, 1, MAX_LAYERS_PER_UE),
        one_of("modulation_order", order, MODULATION_ORDERS),
        ((rate > 0) & (rate < 1), "code_rate must be between 0 and 1, got {code_rate}"),
        (
            total % count == 0,
            "size {size} and its CRC do not divide into equal code blocks; take a standard size",
        ),
        (
            (num_coded_bits % step == 0) & (num_coded_bits // step >= count),
            "num_coded_bits must be a multiple of modulation_order * num_layers, with at least one "
            "for each code block, got {num_coded_bits}",
        ),
        (
            (lbrm_size == 0) | is_limit,
            f"lbrm_size must be 0, or from the block's size up to {MAX_BITS}, got {{lbrm_size}}",
        ),
    ]


def transmission_rules(columns: dict[str, Any]) -> list[Rule]:
    return [
        in_range("rnti", columns["rnti"], 0, MAX_RNTI),
        in_range("n_id", columns["n_id"], 0, MAX_N_ID),
        in_range("rv", columns["rv"], 0, MAX_RV),
        (columns["process"] >= -1, "process must be -1 for none, or 0 or more, got {process}"),
        (
            ~columns["retransmission"] | (columns["process"] >= 0),
            "a retransmission needs the process that holds its earlier transmissions",
        ),
    ]
