"""Which symbols of a slot carry PUSCH DM-RS (TS 38.211 §6.4.1.1.3)."""

from typing import Literal

from jaxphy._core import checks
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT

# Tables 6.4.1.1.3-3 and -4, by mapping type and length. Each row starts at a duration, and lists
# the positions that follow the first one for additional position 1, 2 and 3.
_ADDITIONAL: dict[tuple[str, int], dict[int, list[tuple[int, ...]]]] = {
    ("A", 1): {
        4: [(), (), ()],
        8: [(7,), (7,), (7,)],
        10: [(9,), (6, 9), (6, 9)],
        12: [(9,), (6, 9), (5, 8, 11)],
        13: [(11,), (7, 11), (5, 8, 11)],
    },
    ("B", 1): {
        1: [(), (), ()],
        5: [(4,), (4,), (4,)],
        8: [(6,), (3, 6), (3, 6)],
        10: [(8,), (4, 8), (3, 6, 9)],
        12: [(10,), (5, 10), (3, 6, 9)],
    },
    ("A", 2): {4: [()], 10: [(8,)], 13: [(10,)]},
    ("B", 2): {5: [()], 8: [(5,)], 10: [(7,)], 12: [(9,)]},
}


def check_symbol_span(start_symbol: int, num_symbols: int, in_slot: int) -> tuple[int, int]:
    start_symbol = checks.static_int("start_symbol", start_symbol, 0, SYMBOLS_PER_SLOT - 1)
    num_symbols = checks.static_int("num_symbols", num_symbols, 1, SYMBOLS_PER_SLOT)
    if start_symbol + num_symbols > in_slot:
        raise ValueError(
            f"start_symbol + num_symbols must be at most {in_slot}, the length of a slot, "
            f"got {start_symbol} + {num_symbols}"
        )
    return start_symbol, num_symbols


def dmrs_symbols(
    mapping_type: Literal["A", "B"] = "A",
    start_symbol: int = 0,
    num_symbols: int = 14,
    length: int = 1,
    additional_position: int = 1,
    type_a_position: int = 2,
    *,
    hops: bool = False,
) -> tuple[int, ...]:
    """Return the DM-RS symbols of a PUSCH, counted from the start of the slot.

    Args:
        mapping_type: "A" counts positions from the slot, "B" from the first PUSCH symbol.
        start_symbol: The first symbol of the PUSCH.
        num_symbols: Its length in symbols.
        length: 1 for single symbols, 2 for double ones, of which both are listed.
        additional_position: `dmrs-AdditionalPosition`, 0 to 3.
        type_a_position: `dmrs-TypeA-Position`, 2 or 3. Mapping B ignores it.
        hops: Whether the PUSCH hops in frequency within the slot. Both hops' symbols are listed.

    >>> dmrs_symbols("A", additional_position=1)
    (2, 11)
    >>> dmrs_symbols("B", start_symbol=4, num_symbols=10, length=2)
    (4, 5, 11, 12)
    >>> dmrs_symbols("A", hops=True)
    (2, 6, 7, 11)
    """
    checks.choice("mapping_type", mapping_type, ("A", "B"))
    start_symbol, num_symbols = check_symbol_span(start_symbol, num_symbols, SYMBOLS_PER_SLOT)
    length = checks.static_int("length", length, 1, 2)
    additional_position = checks.static_int("additional_position", additional_position, 0, 3)
    type_a_position = checks.static_int("type_a_position", type_a_position, 2, 3)
    if checks.flag("hops", hops):
        if length == 2:
            raise ValueError("a PUSCH that hops has single DM-RS symbols, got length=2")
        first = type_a_position if mapping_type == "A" else 0
        return _in_two_hops(start_symbol, num_symbols, first, additional_position > 0)
    if length == 2 and additional_position > 1:
        raise ValueError(
            f"double-symbol DM-RS allows additional_position 0 or 1, got {additional_position}"
        )

    origin, first = (0, type_a_position) if mapping_type == "A" else (start_symbol, 0)
    duration = start_symbol + num_symbols - origin
    table = _ADDITIONAL[mapping_type, length]
    if duration < min(table):
        counted = "start_symbol + num_symbols" if mapping_type == "A" else "num_symbols"
        raise ValueError(
            f"mapping type {mapping_type} with DM-RS length {length} needs a duration ({counted}) "
            f"of at least {min(table)} symbols, got {duration}"
        )
    if mapping_type == "A":
        _check_mapping_a(start_symbol, duration, length, additional_position, type_a_position)

    row = table[max(shortest for shortest in table if shortest <= duration)]
    positions = (first, *(row[additional_position - 1] if additional_position else ()))
    return tuple(origin + position + offset for position in positions for offset in range(length))


def _in_two_hops(start_symbol: int, num_symbols: int, first: int, adds: bool) -> tuple[int, ...]:
    """Table 6.4.1.1.3-6: a hop has a second position 4 symbols on, if that is still its own."""
    middle, end = start_symbol + num_symbols // 2, start_symbol + num_symbols
    if first and (start_symbol or middle < 4):
        raise ValueError(
            "mapping type A hops only from start_symbol 0, with num_symbols of 8 or more, got "
            f"{start_symbol} and {num_symbols}; use mapping type B"
        )
    if num_symbols < 2:
        raise ValueError("a PUSCH that hops needs num_symbols of 2 or more, got 1")
    hops = (start_symbol + first, middle), (middle, end)
    return tuple(symbol for hop in hops for symbol in range(*hop, 4)[: 1 + adds])


def _check_mapping_a(
    start_symbol: int, duration: int, length: int, additional_position: int, type_a_position: int
) -> None:
    if start_symbol > type_a_position:
        raise ValueError(
            f"mapping type A puts DM-RS on symbol {type_a_position}, before start_symbol "
            f"{start_symbol}; start earlier or use mapping type B"
        )
    if type_a_position == 3 and additional_position == 3:
        raise ValueError("additional_position 3 needs type_a_position 2 in mapping type A, got 3")
    if type_a_position == 3 and length == 2 and duration == 4:
        raise ValueError("double-symbol DM-RS in 4 symbols needs type_a_position 2, got 3")
