"""The tables of TS 38.212 §5.3.2 and TS 38.214 §5.1.3 and §6.1.4, as Sionna 2.2.0 lists them."""

import csv
import functools
from importlib import resources


@functools.cache
def table(name: str) -> tuple[dict[str, str], ...]:
    text = resources.files(__package__).joinpath(f"{name}.csv").read_text("utf-8")
    return tuple(csv.DictReader(text.splitlines()))
