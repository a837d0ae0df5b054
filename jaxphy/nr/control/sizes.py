"""How many elements each part of the control information takes (TS 38.212 §6.3.2.4 and §6.2.7).

`xp` is NumPy or `jax.numpy`, and the values are int32 arrays that broadcast to `[..., ue]`.
"""

from typing import Any, NamedTuple

from jaxphy.nr.coding.sizes import RATE_UNIT, Scheme
from jaxphy.nr.control.uci import ALPHA_UNIT, BETA_UNIT
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.grid.resources import count_ones
from pallas_kernels.shared.resource_map import WordMap, below
from pallas_kernels.shared.schedule_table import Columns
from pallas_kernels.shared.sizes import ceil_div

_RESERVED_BITS = 2


class Shares(NamedTuple):
    """Counts of elements."""

    ack: Any
    csi1: Any
    csi2: Any
    held: Any  # those of a long ACK, or those reserved for a short one


class Hop(NamedTuple):
    symbols: Any  # the set of those without DM-RS
    late_symbols: Any  # of those, the ones after its first DM-RS
    shares: Shares


class ControlSizes(NamedTuple):
    num_bits: tuple[Any, Any, Any]  # of each part
    num_padded_ack_bits: Any
    hops: tuple[Hop, Hop]  # The second may be empty.

    @property
    def overwrites(self) -> Any:
        """Whether the ACK is short. It then takes no room from the data, but replaces its bits."""
        return self.num_padded_ack_bits <= _RESERVED_BITS

    @property
    def num_padded_bits(self) -> tuple[Any, Any, Any]:
        return self.num_padded_ack_bits, *self.num_bits[1:]

    @property
    def shares(self) -> Shares:
        return Shares(*(x + y for x, y in zip(*(hop.shares for hop in self.hops), strict=True)))

    def taken(self, xp: Any, shares: Shares) -> Any:
        """What these leave the data without."""
        return xp.where(self.overwrites, 0, shares.ack) + shares.csi1 + shares.csi2

    def placed(self, xp: Any, word: WordMap, before: Any = SYMBOLS_PER_SLOT) -> tuple[Shares, ...]:
        """In the symbols before one: what each part gets, and what it may choose from."""
        one, other = (self._placed_in(xp, word, hop, below(before)) for hop in self.hops)
        return tuple(
            Shares(*(x + y for x, y in zip(*pair, strict=True)))
            for pair in zip(one, other, strict=True)
        )

    def _placed_in(self, xp: Any, word: WordMap, hop: Hop, symbols: Any) -> tuple[Shares, Shares]:
        room, late = (word.num_data(count_ones, x & symbols) for x in hop[:2])
        held = xp.minimum(hop.shares.held, late)
        csi1 = xp.minimum(hop.shares.csi1, room - held)
        free = room - csi1 - xp.where(self.overwrites, 0, held)
        placed = xp.minimum(hop.shares.ack, held), csi1, xp.minimum(hop.shares.csi2, free), held
        return Shares(*placed), Shares(held, room - held, free, late)


def size_control(
    xp: Any, rows: Columns, word: WordMap, second_hop: Any, mcs: Scheme, code_block_bits: Any
) -> ControlSizes:
    """`second_hop` is a set of symbols. `code_block_bits` counts CRCs and fillers too."""
    has_data, has_part2 = rows.has_data != 0, rows.num_csi2_bits > 0
    # Where nothing else could fill the reserved elements, the ACK is padded to fill them.
    num_ack_bits = xp.maximum(rows.num_ack_bits, xp.where(has_data | has_part2, 0, _RESERVED_BITS))
    num_ack_bits = num_ack_bits.astype("int32")
    is_short = num_ack_bits <= _RESERVED_BITS
    whole, first, second = (_symbols(word, x) for x in (-1, ~second_hop, second_hop))
    room, late, first_room, first_late = (word.num_data(count_ones, x) for x in (*whole, *first))

    def needed(num_bits: Any, beta: Any) -> Any:
        crc = xp.where(num_bits > 19, 11, xp.where(num_bits > 11, 6, 0)).astype("int32")
        weighted = (num_bits + crc) * beta
        per_element = xp.maximum(mcs.rate * mcs.modulation_order, 1)
        alone = ceil_div(weighted * (RATE_UNIT // BETA_UNIT), per_element)
        beside_data = _share_of(xp, room, weighted, BETA_UNIT * xp.maximum(code_block_bits, 1))
        return xp.where(has_data, beside_data, alone)

    most_late, most = (ceil_div(rows.alpha * x, ALPHA_UNIT) for x in (late, room))
    most = xp.where(has_data, most, room)
    ack, held = (
        xp.minimum(needed(count, rows.beta_ack), most_late)
        for count in (num_ack_bits, xp.maximum(num_ack_bits, _RESERVED_BITS))
    )
    csi1 = xp.clip(needed(rows.num_csi1_bits, rows.beta_csi1), 0, xp.maximum(most - held, 0))
    csi1 = xp.where(has_data | has_part2, csi1, most - held)
    rest = xp.maximum(most - csi1 - xp.where(is_short, 0, ack), 0)
    csi2 = xp.minimum(needed(rows.num_csi2_bits, rows.beta_csi2), rest)
    csi2 = xp.where(has_data | ~has_part2, csi2, rest)

    total = Shares(ack, csi1, csi2, held)
    halves = Shares(*(x // 2 for x in total))
    filling = _fill_first_hop(xp, halves, first_room, first_late, is_short, has_part2)
    own = Shares(
        *(
            xp.where(second_hop == 0, everything, xp.where(has_data, half, filled))
            for everything, half, filled in zip(total, halves, filling, strict=True)
        )
    )
    others = Shares(*(x - y for x, y in zip(total, own, strict=True)))
    num_bits = rows.num_ack_bits, rows.num_csi1_bits, rows.num_csi2_bits
    return ControlSizes(num_bits, num_ack_bits, (Hop(*first, own), Hop(*second, others)))


def _symbols(word: WordMap, within: Any) -> tuple[Any, Any]:
    """As in `Hop`."""
    usable, dmrs = word.symbols & ~word.dmrs_symbols & within, word.dmrs_symbols & within
    return usable, usable & (dmrs | -dmrs)


def _fill_first_hop(
    xp: Any, halves: Shares, room: Any, late: Any, is_short: Any, has_part2: Any
) -> Shares:
    """Without data, the CSI takes whatever the ACK leaves."""
    ack = xp.minimum(halves.ack, late)
    held = xp.where(is_short, halves.held, ack)
    csi1 = xp.where(has_part2, xp.minimum(halves.csi1, room - held), room - ack)
    return Shares(ack, csi1, xp.where(has_part2, room - csi1 - xp.where(is_short, 0, ack), 0), held)


def _share_of(xp: Any, total: Any, numerator: Any, denominator: Any) -> Any:
    """`ceil(total * numerator / denominator)`, but at most `total`, exactly and in 32 bits."""
    numerator = xp.minimum(numerator, denominator)
    ratio = numerator.astype("float32") / denominator.astype("float32")
    guess = (total.astype("float32") * ratio).astype("int32")
    # Both products wrap around, but their difference is small.
    return guess + ceil_div(total * numerator - guess * denominator, denominator)
