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


def print_streaming_table(rows: Iterable[tuple[str, float, float]]) -> None:
    """Each row has a name, its seconds, and those of its streaming limit."""
    print_table(
        ["Call", "Time, µs", "Streaming limit, µs", "Share of the limit"],
        ([name, *map(microseconds, (t, limit)), f"{limit / t:.0%}"] for name, t, limit in rows),
    )


def microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def _print_row(cells: Sequence[Any]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
