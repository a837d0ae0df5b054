"""One iteration over a team's rows. The core's messages stay in registers."""

import functools
import operator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes
from pallas_kernels.ldpc import checks
from pallas_kernels.ldpc.team import BYTES_PER_CELL, Team, read_entries
from pallas_kernels.ldpc.tiles import NUM_LANES, Degree, Tables, padded, record_size, row_length
from pallas_kernels.shared.ldpc.levels import MAX_LEVEL


def silent_core(tables: Tables) -> list[Array]:
    degrees = (max(degree for _, degree in rows) for rows in zip(*tables.core_rows, strict=True))
    silence = lanes.spread(jnp.uint32(0))
    return [lanes.stack([silence] * degree) for degree in degrees]


def update_extension(team: Team, tables: Tables, counts: list[Array], is_first: Array) -> None:
    """`counts` is an entry of `Tables.counts`, as scalars."""
    mask = checks.message_mask(is_first)
    for index, rows in enumerate(tables.extension):
        count = counts[index // 4] >> 8 * (index % 4) & 0xFF
        lax.cond(count > 0, functools.partial(_update_rows, team, rows, count, mask), lambda: None)


class _Records(NamedTuple):
    """Those of one degree. If all are in shared memory, a place is a byte, which saves scaling."""

    team: Team
    rows: Degree

    def place(self, home: Array) -> Array:
        if self.rows.may_spill:
            return home + lanes.lane_index()
        return BYTES_PER_CELL * home + self.team.addressing.own_byte

    def read(self, place: Array) -> Array:
        if self.rows.may_spill:
            return self.team.refs.memory.gather_run(place, NUM_LANES, record_size(self.rows.degree))
        return lanes.gather_at(self.team.refs.cells, self._bytes(place))

    def write(self, place: Array, record: Array) -> None:
        if self.rows.may_spill:
            self.team.refs.memory.scatter_run(place, NUM_LANES, record)
        else:
            lanes.scatter_at(self.team.refs.cells, self._bytes(place), record)

    def _bytes(self, place: Array) -> Array:
        return place + BYTES_PER_CELL * NUM_LANES * lanes.iota((record_size(self.rows.degree),))


def _update_rows(team: Team, rows: Degree, count: Array, message_mask: Array) -> None:
    """Shared memory is busiest with beliefs just before and after a barrier. So between them, a row
    stores the previous one's record, and reads the next one's record and entries.
    """
    records, length = _Records(team, rows), row_length(rows.degree)

    def read_row(index: Array | int) -> Array:
        return read_entries(team.refs, rows.first_entry + padded(length) * index, length)

    def update(index: Array, state: Any) -> Any:
        entries, (place, record), previous = state
        places = team.addressing.places(entries, rows.degree)
        next_place = records.place(lanes.unstack(entries)[-1])
        own, messages = checks.unpack(record, rows.degree, message_mask)
        team.barrier()
        beliefs = lanes.gather_at(team.refs.cells, places)
        records.write(*previous)
        following = read_row(index + 1), (next_place, records.read(next_place))
        beliefs, messages = checks.update(beliefs, messages, own)
        lanes.scatter_at(team.refs.cells, places, beliefs)
        return *following, (place, checks.pack(own, messages))

    place = records.place(lanes.pinned(lanes.choose(team.base_graph == 1, *rows.first_homes)))
    record = records.read(place)
    # With no previous row, the first clears its own record, which need not wait for the reading.
    start = read_row(0), (place, record), (place, 0 * record)
    records.write(*lanes.loop(count, update, start)[-1])


def update_core(team: Team, tables: Tables, messages: list[Array]) -> tuple[list[Array], Array]:
    """Also return a pair of halves, each negative if a row left its word's check broken."""
    limit = lanes.spread(jnp.uint32(MAX_LEVEL * 0x10001))

    def read_row(start: int, degree: int) -> Array:
        return read_entries(team.refs, start, padded(degree, 2))

    def update(rows: tuple[tuple[int, int], ...]) -> tuple[list[Array], Array]:
        updated, broken, edges = [], 0 * limit, read_row(*rows[0])
        for index, ((_, degree), old) in enumerate(zip(rows, messages, strict=True)):
            places, each = team.addressing.places(edges, degree), lanes.unstack(old)
            team.barrier()
            beliefs = lanes.gather_at(team.refs.cells, places)
            if index + 1 < len(rows):
                edges = read_row(*rows[index + 1])
            beliefs, new = checks.update(beliefs, lanes.stack(each[:degree]), limit)
            lanes.scatter_at(team.refs.cells, places, beliefs)
            updated.append(lanes.stack(lanes.unstack(new) + each[degree:]))
            broken |= lanes.fold(operator.xor, beliefs)
        return updated, broken

    first, second = (functools.partial(update, rows) for rows in tables.core_rows)
    return lanes.branch(team.base_graph == 1, first, second)
