"""The public calls that code and decode a table of transport blocks, with one compilation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int32, UInt8

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation
from jaxphy._core.struct import Struct
from jaxphy.nr.coding import packed
from jaxphy.nr.coding.decoding import SoftBuffers, as_llr, check_effort, decode_rows
from jaxphy.nr.coding.encoding import encode_rows
from jaxphy.nr.coding.pool import SoftPool, admit, close_buffers, open_buffers
from jaxphy.nr.coding.table import BlockTable, check_table, layout_of, sent_in, spans
from pallas_kernels.shared.ldpc.code import Effort


class DecodedTable(Struct):
    """The result of `decode_table`.

    Attributes:
        data: The rows' bits as `np.packbits` gives them. Trust them only where `crc_ok`.
        first_byte, size: Where each row is in `data`, and its bits.
        crc_ok: As in `Decoded`.
        valid: False for padding, and for a traced row that breaks a rule of the table or the pool.
        code_block_ok: For the code blocks of all rows; see `BlockTable.first_code_block`.
        num_iterations: How many each code block took; 0 if it had passed before.
        pool: To pass on with the next table, if one was given.
    """

    data: UInt8[Array, "... byte"]
    first_byte: Int32[Array, "... row"]
    size: Int32[Array, "... row"]
    crc_ok: Bool[Array, "... row"]
    valid: Bool[Array, "... row"]
    code_block_ok: Bool[Array, "... code_block"]
    num_iterations: Int32[Array, "... code_block"]
    pool: SoftPool | None

    def unpack(self) -> list[np.ndarray]:
        """On the host: a uint8 array of bits for each row, up to the padding at the end."""
        return unpack_rows(self.data, self.first_byte, self.size, self.valid)


def unpack_rows(data: Array, first_byte: Array, size: Array, valid: Array) -> list[np.ndarray]:
    values, sizes = checks.host_array("data", data, "iu"), np.where(valid, size, 0)
    # A UE that sends only control information is valid, and has no bits.
    parts = spans(first_byte, -(-sizes // 8), np.where(valid, 1, size))
    return [np.unpackbits(values[part], count=n) for part, n in zip(parts, sizes, strict=False)]


def encode_table(
    bits: ArrayLike | Sequence[ArrayLike], table: BlockTable
) -> UInt8[Array, "... max_coded_bits"]:
    """`encode` each row of a table. Return the coded bits end to end, and then zeros.

    `table.split` cuts them apart. A traced row that breaks a rule comes out as 255s.

    Args:
        bits: A list with an array of bits for each row. Or, also under `jit`, uint8
            `[..., max_bits / 8]` with the rows packed end to end, as in `DecodedTable.data`.
        table: The rows. Its leading axes broadcast with those of `bits`.
    """
    check_table(table)
    length = layout_of(table).capacities.max_bytes
    if isinstance(bits, list | tuple):
        rows = check_rows("bits", bits, _lengths(table, table.size), checks.bits)
        bits = join_rows([np.packbits(row) for row in rows], length, np.uint8)
    data = checks.array("bits", bits, "biuf")
    if data.dtype != np.uint8 or data.shape[-1:] != (length,):
        raise ValueError(
            f"bits must be a list with an array for each row, or packed uint8 [..., {length}], got "
            f"{data.dtype}{list(data.shape)}"
        )
    return _encode_batch(data, table)


def decode_table(
    llr: ArrayLike | Sequence[ArrayLike],
    table: BlockTable,
    pool: SoftPool | None = None,
    *,
    num_iterations: int = 20,
    early_stop: bool = True,
    donate: bool = False,
    implementation: Implementation = "auto",
) -> DecodedTable:
    """`decode` each row of a table. Leading axes broadcast together.

    Args:
        llr: `[..., max_coded_bits]`, laid out as by `encode_table`; or outside `jit`, a list with
            an array for each row.
        table: The rows.
        pool: The soft buffers of the rows that name a `process`.
        num_iterations, early_stop, implementation: As in `decode`.
        donate: Update `pool` in place, after which only the result's can be used. Under your own
            `jit`, donate it there.
    """
    check_table(table)
    check_implementation(implementation)
    effort = check_effort(num_iterations, early_stop)
    if isinstance(llr, list | tuple):
        rows = check_rows("llr", llr, _lengths(table, table.num_coded_bits), as_llr)
        llr = join_rows(rows, table.max_coded_bits, np.float32)
    values = as_llr("llr", llr)
    if values.shape[-1:] != (table.max_coded_bits,):
        raise ValueError(
            f"llr must be [..., {table.max_coded_bits}], as in table.max_coded_bits, or a list "
            f"with an array for each row, got shape {values.shape}"
        )
    check_pool(pool, table)
    run = decode_in_place if checks.flag("donate", donate) else decode_tables
    return run(values, table, pool, effort, implementation)


def check_pool(pool: Any, table: BlockTable | None, noun: str = "row") -> None:
    """`noun` is what the caller's user knows the rows as."""
    if pool is not None:
        checks.instance("pool", pool, SoftPool, "make one with nr.SoftPool.create")
    if table is None or checks.is_traced(table, pool) or table.batch_shape:
        return
    if pool is None and (np.asarray(table.valid) & (np.asarray(table.process) >= 0)).any():
        raise ValueError(f"the {noun}s name HARQ processes; pass a pool from nr.SoftPool.create")
    if pool is not None and not pool.batch_shape:
        with jax.ensure_compile_time_eval():
            admit(pool, table, noun)


def _lengths(table: BlockTable, column: Any) -> list[int]:
    return [part.stop for part in spans(np.zeros(table.size.shape, int), column, table.size)]


def check_rows(
    name: str, values: Sequence[Any], lengths: Sequence[int], check: Callable[..., Any]
) -> list[np.ndarray]:
    if len(values) != len(lengths):
        raise ValueError(
            f"{name} must have an array for each of {len(lengths)} rows, got {len(values)}"
        )
    rows = []
    for index, (value, length) in enumerate(zip(values, lengths, strict=True)):
        label = f"{name}[{index}]"
        rows.append(check(label, checks.host_array(label, value, "biuf")))
        if rows[-1].shape != (length,):
            raise ValueError(f"{label} must have shape ({length},), got {rows[-1].shape}")
    return rows


def join_rows(rows: list[np.ndarray], length: int, dtype: Any) -> np.ndarray:
    return np.concatenate([*rows, np.zeros(length, dtype)[sum(map(len, rows)) :]])[:length]


@jax.jit
def _encode_batch(data: Array, table: BlockTable) -> Array:
    return map_batch_axes(_encode, bits=(data, data.shape[:-1]), table=(table, table.batch_shape))


def _encode(data: Array, table: BlockTable) -> Array:
    layout = layout_of(table)
    coded = encode_rows(data, layout, sent_in(table), table.valid)
    starts = table.first_coded_bit
    ends = jnp.append(starts[1:], layout.coded_end)
    marks = packed.mark_spans(starts, jnp.where(table.valid, starts, ends), len(coded))
    bits, is_wrong = (packed.split(x, 1, table.max_coded_bits) for x in (coded, marks))
    return bits | is_wrong * np.uint8(checks.NOT_A_BIT)


@functools.partial(jax.jit, static_argnums=(3, 4))
def decode_tables(
    llr: Array, table: BlockTable, pool: SoftPool | None, effort: Effort, way: Implementation
) -> DecodedTable:
    return map_batch_axes(
        functools.partial(_decode, effort=effort, implementation=way),
        llr=(llr, llr.shape[:-1]),
        table=(table, table.batch_shape),
        pool=(pool, () if pool is None else pool.batch_shape),
    )


decode_in_place = jax.jit(decode_tables, static_argnums=(3, 4), donate_argnums=2)


def _decode(
    llr: Array,
    table: BlockTable,
    pool: SoftPool | None,
    effort: Effort,
    implementation: Implementation,
) -> DecodedTable:
    layout = layout_of(table)
    if pool is None:
        valid = table.valid & (table.process < 0)
        soft = SoftBuffers(jnp.zeros(1, jnp.float32), jnp.full_like(table.size, -1), None)
    else:
        valid = admit(pool, table)
        soft = open_buffers(pool, table, valid)
    rows = decode_rows(llr, layout, sent_in(table), valid, soft, effort, implementation)
    return DecodedTable(
        packed.split(rows.bits, 8, layout.capacities.max_bytes),
        table.first_byte,
        table.size,
        rows.crc_ok,
        valid,
        rows.code_block_ok,
        rows.num_iterations,
        pool and close_buffers(pool, table, valid, rows),
    )
