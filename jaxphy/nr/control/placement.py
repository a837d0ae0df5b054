"""Which elements of a code word carry control information, and which data (TS 38.212 §6.2.7).

Arrays are NumPy if the sizes are known, and else traced. An element has a symbol of each layer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxphy._core.batching import most_of_entries
from jaxphy.nr.coding.packed import owner
from jaxphy.nr.control.codes import MAX_CONTROL_BITS, ControlWords
from jaxphy.nr.control.sizes import ControlSizes
from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.control.words import array_module, largest
from jaxphy.nr.grid.numerology import MODULATION_ORDERS
from jaxphy.nr.grid.resources import count_ones
from pallas_kernels.shared.resource_map import WordMap, below
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import varying_like

ACK, CSI1, CSI2, _HELD, DATA = range(5)  # in the order of `Shares`
_NUM_SYMBOLS = 16  # a power of two, for a binary search
_CHUNK = {"cpu": 2**9, "other": 2**18}


class Picks(NamedTuple):
    """Entries 0, `step`, 2·`step` and so on of a list: how a part spreads over a symbol."""

    count: Any
    step: Any

    def before_other(self, xp: Any, rank: Any) -> Any:
        """How many come before the entry of this rank among those that are not picked."""
        passed = xp.minimum(rank // xp.maximum(self.step - 1, 1) + 1, self.count)
        return xp.where(self.step > 1, passed, self.count)

    def other(self, xp: Any, rank: Any) -> Any:
        return rank + self.before_other(xp, rank)


class Placement(NamedTuple):
    words: ControlWords  # `[ue * part]`
    num_bits: Any  # `[ue, part]`: without any padding
    first_bit: Any  # `[ue]`: of its code word among the slot's
    width: Any  # the bits of an element
    overwrites: Any  # as in `ControlSizes`
    num_taken: Any  # the elements that the data lacks
    num_displaced: Any  # the data elements up to the end of the last symbol with anything else
    first: Any  # `[ue, symbol]`: the elements before it
    before: Any  # `[ue, kind, symbol]`: likewise for each kind of element
    picks: Picks  # `[ue, kind, symbol]`

    @classmethod
    def of(
        cls, sizes: ControlSizes, word: WordMap, order: Any, num_layers: Any, first_bit: Any
    ) -> "Placement":
        """From arrays `[ue]`. A UE with an order of 0 sends nothing."""
        xp, exists = array_module(order), order > 0
        symbol = np.arange(_NUM_SYMBOLS + 1, dtype=np.int32)[None]
        wide, wide_word = jax.tree.map(lambda x: x[:, None], (sizes, word))
        placed, candidates = wide.placed(xp, wide_word, symbol)
        first = wide_word.num_data(count_ones, below(symbol))
        data = first - wide.taken(xp, placed)
        before, among = (
            xp.where(exists[:, None, None], xp.stack([*x, data], axis=1), 0)
            for x in (placed, candidates)
        )
        counts, totals = xp.diff(before), before[..., -1]
        has_control = counts[:, : len(PARTS)].sum(axis=1) > 0
        columns = xp.stack(sizes.num_padded_bits, axis=1), totals[:, : len(PARTS)], order[:, None]
        num_bits, num_elements, orders = (x.ravel() for x in xp.broadcast_arrays(*columns))
        width = order * num_layers
        return cls(
            ControlWords(
                xp.where(orders > 0, num_bits, 0),
                num_elements * xp.repeat(width, len(PARTS)),
                orders,
            ),
            xp.where(exists[:, None], xp.stack(sizes.num_bits, axis=1), 0),
            first_bit,
            width,
            sizes.overwrites,
            first[:, -1] - totals[:, DATA],
            xp.where(has_control, before[:, DATA, 1:], 0).max(axis=1),
            first[:, :-1],
            before[..., :-1],
            Picks(counts, xp.maximum(xp.diff(among) // xp.maximum(counts, 1), 1)),
        )

    @property
    def max_bits(self) -> int:
        return largest(self.words.num_bits, MAX_CONTROL_BITS)

    def locate(self, ue: Any, kind: Any, rank: Any) -> tuple[Any, Any]:
        """Where a part's element of this rank is in the code word, and if the ACK overwrites it."""
        xp = array_module((self, ue, kind, rank))

        def entry(values: Any, kind: Any, symbol: Any) -> Any:
            row = ue * self.before.shape[1] + kind
            return look_up(xp, values, _NUM_SYMBOLS * row + symbol)

        symbol = 0 * rank
        for stride in (8, 4, 2, 1):
            is_past = entry(self.before, kind, symbol + stride) <= rank
            symbol = xp.where(is_past, symbol + stride, symbol)
        rank = rank - entry(self.before, kind, symbol)
        ack, csi1, csi2, held = (
            Picks(*(entry(x, each, symbol) for x in self.picks)) for each in range(DATA)
        )
        overwrites = look_up(xp, self.overwrites, ue)

        # Each part picks from what those before it left. Only a long ACK keeps part 2 and data out.
        free = xp.where(kind == CSI2, rank * csi2.step, csi2.other(xp, rank))
        left = xp.where(kind == CSI1, rank * csi1.step, csi1.other(xp, free))
        place = xp.where(
            overwrites & (kind != CSI1), _beside(xp, csi1, held, free), held.other(xp, left)
        )
        step = ack.step * held.step
        is_lost = overwrites & (kind != ACK) & (place % step == 0) & (place < step * ack.count)
        place = xp.where(kind == ACK, rank * step, place)
        return look_up(xp, self.first, _NUM_SYMBOLS * ue + symbol) + place, is_lost


def look_up(xp: Any, values: Any, index: Any) -> Any:
    return xp.take(values.ravel(), index, mode="clip")


def fold_elements(
    counts: Any, step: Callable[[Any, Any, Any, Array], Array], state: Array, backwards: bool
) -> Array:
    """Call `step(item, rank, exists, state)` on all the elements of some items.

    With known counts, a call has one whole item. With traced ones, it has a chunk of any.
    """
    if isinstance(counts, np.ndarray):
        for item in np.flatnonzero(counts):
            rank = np.arange(counts[item], dtype=np.int32)
            state = step(np.full_like(rank, item), rank, rank >= 0, state)
        return state
    size = _CHUNK["cpu" if jax.default_backend() == "cpu" else "other"]
    size = min(size, ceil_div(len(state), max(MODULATION_ORDERS)))  # A small slot has no more.
    ends = jnp.cumsum(counts, dtype=jnp.int32)
    num_chunks = most_of_entries(ceil_div(ends[-1], size))

    def take_chunk(number: Array, state: Array) -> Array:
        first = size * (num_chunks - 1 - number if backwards else number)
        index = first + jnp.arange(size, dtype=jnp.int32)
        item = owner(ends, index)
        return step(item, index - look_up(jnp, ends - counts, item), index < ends[-1], state)

    return lax.fori_loop(np.int32(0), num_chunks, take_chunk, varying_like(state, counts))


def _beside(xp: Any, inner: Picks, outer: Picks, rank: Any) -> Any:
    """The entry of this rank among those that `inner` leaves, which picks among `outer`'s others.

    Pick t of `inner` has `(inner.step - 1) * t + outer.before_other(inner.step * t)` entries that
    it leaves before it. That is the lesser of two rising terms, each of which is solved for t.
    """
    gap = outer.step - 1
    among_outer = ceil_div(rank * gap, (inner.step - 1) * gap + inner.step)
    past_outer = xp.where(rank < outer.count, 0, inner.before_other(xp, rank - outer.count))
    return rank + xp.minimum(xp.maximum(among_outer, past_outer), inner.count)
