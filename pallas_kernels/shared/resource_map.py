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
    """A signal that takes elements from the data is a field here, and a term of the methods."""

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


def has(members: Any, member: Any) -> Any:
    """1 or 0."""
    return members >> member & 1


def below(member: Any) -> Any:
    return (1 << member) - 1
