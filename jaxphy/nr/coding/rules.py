"""Rules for the rows of a table: an error where they are concrete, and a flag where traced."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxphy._core import checks

# Whether it holds for each row, and the message if not, with columns' names in braces.
Rule = tuple[Any, str]


def enforce(rules: Sequence[Rule], in_use: Any, noun: str = "row", **columns: Any) -> Any:
    """Return which rows are in use and follow all the rules."""
    if not checks.is_traced([holds for holds, _ in rules], in_use, columns):
        for holds, message in rules:
            for index in np.argwhere(np.asarray(in_use) & ~np.asarray(holds))[:1]:
                values = {name: np.asarray(x)[tuple(index)] for name, x in columns.items()}
                raise ValueError(f"{noun} {index[-1]}: {message.format(**values)}")
    return functools.reduce(operator.and_, (holds for holds, _ in rules), in_use)


def require(rules: Sequence[Rule], **values: Any) -> None:
    """`enforce`, for plain numbers."""
    for holds, message in rules:
        if not holds:
            raise ValueError(message.format(**values))


def one_of(name: str, value: Any, options: Sequence[int]) -> Rule:
    holds = functools.reduce(operator.or_, (value == option for option in options))
    listed = f"{', '.join(map(str, options[:-1]))} or {options[-1]}"
    return holds, f"{name} must be {listed}, got {{{name}}}"


def in_range(name: str, value: Any, low: int, high: int) -> Rule:
    return (value >= low) & (value <= high), f"{name} must be in {low}..{high}, got {{{name}}}"
