"""The stash in a kernel. Each call takes entries at home, and skips lanes where none `exists`."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.shared.cuckoo.layout import Entry, Layout
from pallas_kernels.shared.cuckoo.stash import (
    COPIES,
    HOME,
    MAX_PROBES,
    TAG,
    VACATED,
    WORDS_PER_CELL,
    Cell,
    cell_of,
)

_Search = tuple[Array, Array, Any]  # whether it goes on, its probes so far, and its result


def count(layout: Layout, stash: Any, home: Entry) -> Array:
    """For a kernel that only reads the stash."""

    def step(search: _Search) -> _Search:
        active, probe, total = search
        _, cell = _read(layout, stash, home, probe, active, lanes.gather_vector)
        copies = jnp.where(active & cell.belongs_to(home), cell.copies, np.uint32(0))
        return _onward(active, cell, probe + 1), probe + 1, total + copies.astype(jnp.int32)

    return _run(step, home, home.bucket * 0)


def add(layout: Layout, stash: Any, home: Entry, may_claim: Array) -> tuple[Array, Array]:
    """Count one more copy. Return whether that was done, and whether it took a new cell."""

    def step(search: _Search) -> _Search:
        active, probe, (added, claimed) = search
        first, cell = _read(layout, stash, home, probe, active)
        adding = active & cell.belongs_to(home)
        lanes.atomic("add", stash, first + COPIES, 1, adding)
        claiming, edit = active & may_claim & cell.is_open_to(home), cell.claim(home)
        found = lanes.compare_and_swap(stash, first + edit.word, edit.old, edit.new, claiming)
        claimed |= claiming & (found == edit.old) & (edit.word == TAG)
        probe = jnp.where(claiming, probe, probe + 1)
        return claiming | _onward(active & ~adding, cell, probe), probe, (added | adding, claimed)

    return _run(step, home, (home.bucket < 0, home.bucket < 0))


def remove(layout: Layout, stash: Any, home: Entry) -> Array:
    """Count one copy fewer, and say whether there was one."""

    def step(search: _Search) -> _Search:
        active, probe, removed = search
        first, cell = _read(layout, stash, home, probe, active)
        asking = active & cell.belongs_to(home)
        before = lanes.fetch_add(stash, first + COPIES, -1, asking)
        served = asking & (before > 0)
        lanes.atomic("add", stash, first + COPIES, 1, asking & ~served)
        for word, value in ((HOME, VACATED), (TAG, 0)):
            lanes.scatter(stash, first + word, jnp.uint32(value), served & (before == 1))
        return _onward(active & ~served, cell, probe + 1), probe + 1, removed | served

    return _run(step, home, home.bucket < 0)


def _run(step: Any, home: Entry, nothing: Any) -> Any:
    return lanes.while_any(lambda s: s[0], step, (home.exists, home.bucket * 0, nothing))[2]


def _read(
    layout: Layout,
    stash: Any,
    home: Entry,
    probe: Array,
    mask: Array,
    gather: Callable[..., list[Array]] = lanes.gather_changing,
) -> tuple[Array, Cell]:
    first = WORDS_PER_CELL * cell_of(layout, home, probe)
    words = (gather(stash, first + i, 1, mask)[0] for i in range(WORDS_PER_CELL))
    return first, Cell(*words)


def _onward(active: Array, cell: Cell, probe: Array) -> Array:
    return active & ~cell.ends_search & (probe < MAX_PROBES)
