"""What each resource element of an allocation carries: the one source of sizes and of mapping.

This is integer arithmetic on elements alone, which the host, XLA and the kernels share. Sets of
symbols, and of a PRB's subcarriers, are bits of an int32, with the first as the lowest.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

SUBCARRIERS_PER_PRB = 12
SYMBOLS_PER_SLOT = 14
_WHOLE_PRB = 2**SUBCARRIERS_PER_PRB - 1

CountOnes = Callable[[Any], Any]


class ResourceMap(NamedTuple):
    """What all UEs of a group share. Control information counts as data."""

    num_prb: Any
    symbols: Any
    dmrs_symbols: Any
    without_data: Any  # the subcarriers of the CDM groups that carry none on those symbols

    def data(self, symbol: Any) -> Any:
        """The subcarriers of a PRB that carry data."""
        return has(self.symbols, symbol) * (_WHOLE_PRB - self.dmrs(symbol))

    def dmrs(self, symbol: Any) -> Any:
        """Those that carry pilots or nothing, and so show the noise."""
        return has(self.dmrs_symbols, symbol) * self.without_data

    def data_per_prb(self, count_ones: CountOnes, before: Any = SYMBOLS_PER_SLOT) -> Any:
        """The data elements of a PRB, in the symbols before this one."""
        total = SUBCARRIERS_PER_PRB * count_ones(self.symbols & below(before))
        return total - count_ones(self.without_data) * count_ones(self.dmrs_symbols & below(before))

    def data_index(self, count_ones: CountOnes, symbol: Any, prb: Any, subcarrier: Any) -> Any:
        """How many data elements come before one: subcarriers are filled first, then symbols."""
        own = self.data(symbol)
        in_symbol = prb * count_ones(own) + count_ones(own & below(subcarrier))
        return self.num_prb * self.data_per_prb(count_ones, symbol) + in_symbol


class WordMap(NamedTuple):
    """Where one UE's code word lies, if it has several pieces or leaves room for PT-RS.

    A piece is a hop, or a run of PRBs. The map has all of them joined, and one of them in view.
    """

    num_prb: Any  # as in `ResourceMap`
    symbols: Any
    dmrs_symbols: Any
    without_data: Any
    first_prb: Any  # of the piece, from which the methods count PRBs
    ptrs_symbols: Any
    ptrs_shift: Any  # PT-RS is in every `2 ** ptrs_shift` PRBs,
    ptrs_prb: Any  # from this one on,
    ptrs_subcarrier: Any  # and on this subcarrier of each

    @property
    def joined(self) -> ResourceMap:
        return ResourceMap(*self[:4])

    def is_ptrs(self, symbol: Any, prb: Any, subcarrier: Any) -> Any:
        in_prb = self.first_prb + prb & below(self.ptrs_shift) == self.ptrs_prb
        return (has(self.ptrs_symbols, symbol) == 1) & in_prb & (subcarrier == self.ptrs_subcarrier)

    def num_data(self, count_ones: CountOnes, symbols: Any) -> Any:
        """The data elements in a set of symbols."""
        own = self.joined._replace(symbols=self.symbols & symbols)
        own = own._replace(dmrs_symbols=self.dmrs_symbols & symbols)
        num_ptrs = self._ptrs_per_symbol * count_ones(self.ptrs_symbols & symbols)
        return self.num_prb * own.data_per_prb(count_ones) - num_ptrs

    def data_index(self, count_ones: CountOnes, symbol: Any, prb: Any, subcarrier: Any) -> Any:
        prb = self.first_prb + prb
        is_past = self.ptrs_subcarrier - subcarrier >> 31 & 1
        in_symbol = prb + is_past - self.ptrs_prb + below(self.ptrs_shift) >> self.ptrs_shift
        num_ptrs = self._ptrs_per_symbol * count_ones(self.ptrs_symbols & below(symbol))
        num_ptrs = num_ptrs + has(self.ptrs_symbols, symbol) * in_symbol
        return self.joined.data_index(count_ones, symbol, prb, subcarrier) - num_ptrs

    @property
    def _ptrs_per_symbol(self) -> Any:
        """The standard picks `ptrs_prb` so that it does not change this."""
        return self.num_prb + below(self.ptrs_shift) >> self.ptrs_shift


def has(members: Any, member: Any) -> Any:
    """1 or 0."""
    return members >> member & 1


def below(member: Any) -> Any:
    return (1 << member) - 1
