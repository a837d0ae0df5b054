"""Markdown tables, as `docs/performance.md` holds them."""

from collections.abc import Iterable, Sequence
from typing import Any


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print each row as soon as it has been measured."""
    _print_row(header)
    print("|" + "---|" * len(header))
    for row in rows:
        _print_row(row)
    print()


def microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def _print_row(cells: Sequence[Any]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
