"""The kernel that takes a table's words from scrambled LLRs to packed bits."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import gpus, lanes, launch
from pallas_kernels.ldpc import loading, rows, storing
from pallas_kernels.ldpc.team import MAX_TOTALS, Refs, Team, read_word
from pallas_kernels.ldpc.tiles import (
    COLUMNS_PER_STEP,
    NUM_LANES,
    NUM_WARPS,
    Tables,
    build_tables,
    padded,
)
from pallas_kernels.shared.ldpc.code import (
    NUM_PUNCTURED_COLUMNS,
    NUM_SHIFT_SETS,
    CrcTables,
    Effort,
    Findings,
    Graph,
    Word,
)
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import Shape

_OTHER_SHARED_BYTES = 4096


def decode(
    graphs: tuple[Graph, ...],
    crc: CrcTables,
    effort: Effort,
    remembers_passes: bool,
    batch: Shape,
    tiles: Array,
    words: Array,
    llr: Array,
    flips: Array,
    soft: Array,
    findings: Findings,
) -> tuple[Array, Findings]:
    """Return the new `soft` and `findings`; see `Refs`."""
    room = gpus.target_gpu().shared_bytes_per_block - _OTHER_SHARED_BYTES
    num_shared_cells, num_tiles = room // (4 * NUM_LANES), tiles.shape[-2]
    # A step of loading cannot straddle two memories.
    num_shared_cells -= (num_shared_cells - NUM_PUNCTURED_COLUMNS) % COLUMNS_PER_STEP
    tables = build_tables(graphs, num_shared_cells)
    num_spilled_cells = max(tables.num_cells - num_shared_cells, 1)
    # A team loads and stores its words in turn, so spare multiprocessors get half of each tile.
    is_halved = 2 * math.prod(batch) * num_tiles <= gpus.target_gpu().num_multiprocessors
    num_blocks = num_tiles << is_halved
    widths = [(0, 0)] * (words.ndim - 1) + [(0, padded(words.shape[-1]) - words.shape[-1])]
    constants = jax.tree.map(
        lambda x: x[(None,) * len(batch)], (tables.homes, tables.shifts, tables.counts, crc)
    )
    soft, *filled, _ = launch.run(
        functools.partial(_decode_tile, tables, effort, remembers_passes, is_halved),
        [tiles, jnp.pad(words, widths), llr, flips, *constants],
        [
            jax.ShapeDtypeStruct((num_blocks, num_spilled_cells * NUM_LANES), jnp.uint32),
        ],
        updated=[soft, *findings],
        batch=batch,
        num_blocks=num_blocks,
        num_lanes=NUM_LANES,
        shared=[
            jax.ShapeDtypeStruct((num_shared_cells * NUM_LANES,), jnp.uint32),
            jax.ShapeDtypeStruct(tables.homes.shape[-1:], jnp.int32),
            jax.ShapeDtypeStruct((MAX_TOTALS * NUM_WARPS,), jnp.int32),
        ],
        name="decode_ldpc",
    )
    return soft, Findings(*filled)


def _decode_tile(
    tables: Tables,
    effort: Effort,
    remembers_passes: bool,
    is_halved: bool,
    block: Array,
    *all_refs: Any,
) -> None:
    refs = Refs(*all_refs)
    refs = refs._replace(spilled=refs.spilled.at[block])
    first, count = lanes.gather_vector(refs.tiles, lanes.spread(2 * (block >> int(is_halved))), 2)
    if is_halved:
        half, is_second = count + 1 >> 1, block & 1
        first, count = first + is_second * half, half - is_second * (count & 1)

    def start(_: None) -> None:
        code = read_word(refs, first)
        team = Team.form(refs, code, first, count)
        for half in range(2):
            loading.prefetch(team, half)
        _load_entries(refs, code)
        decode_pair = functools.partial(_decode_pair, team, tables, effort, remembers_passes)
        lanes.if_any(team.num_words > 0, decode_pair, None)

    lanes.if_any(count > 0, start, None)


def _load_entries(refs: Refs, word: Word) -> None:
    """Bring those of a word's code into shared memory, with their shifts reduced."""
    lane, (length,) = lanes.lane_index(), refs.entries.shape
    index = lane + NUM_LANES * lanes.iota((ceil_div(length, NUM_LANES),))
    code = NUM_SHIFT_SETS * (word.base_graph - 1) + word.shift_set
    homes = lanes.gather(refs.all_homes, length * (word.base_graph - 1) + index, index < length)
    pairs = lanes.gather(refs.all_shifts, length * code + index, index < length)
    low, high = (lanes.divide(x, word.lifting_size)[1] for x in (pairs & 0xFFFF, pairs >> 16))
    entries = homes + low + (high - (index & 1) * low << 16)
    lanes.scatter(refs.entries, index, entries, index < length)
    lanes.team_barrier(0 * lane, 0 * lane + NUM_LANES)


def _decode_pair(
    team: Team, tables: Tables, effort: Effort, remembers_passes: bool, _: None
) -> None:
    loaded = loading.load(team, remembers_passes)
    _, num_counts, width = tables.counts.shape
    index = width * (num_counts * (team.base_graph - 1) + loaded.num_columns)
    counts = [lanes.as_scalar(x) for x in lanes.gather_vector(team.refs.counts, index, width)]

    # `active` and `due` have a bit for each half. A word is due to have its CRC checked.
    def step(state: tuple[Array, Array, Array, list[Array]]) -> Any:
        count, active, due, messages = state
        is_last = count == effort.num_iterations
        active &= ~storing.examine(team, loaded, due & active, count, is_last, remembers_passes)

        def iterate(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            rows.update_extension(team, tables, counts, count == 0)
            messages, broken = rows.update_core(team, tables, state[1])
            due = _satisfied(team, broken) if effort.early_stop else 0 * active
            due = jnp.where(count + 1 == effort.num_iterations, active, due)
            lanes.if_any(due != 0, lambda _: team.barrier(), None)
            return due, messages

        return count + 1, active, *lanes.if_any(active != 0, iterate, (due, messages))

    active = 2 * jnp.maximum(team.num_words, 0) - (team.num_words > 0).astype(jnp.int32)
    start = 0 * active, active, loaded.have_passed, rows.silent_core(tables)
    lanes.while_any(lambda state: state[1] != 0, step, start)


def _satisfied(team: Team, broken: Array) -> Array:
    """A bit for each half that is negative in no lane."""
    doubts = (broken >> 15 & 1 | broken >> 30 & 2).astype(jnp.int32)
    return ~team.total("or", [jnp.where(team.has_check, doubts, 0)])[0] & 3
