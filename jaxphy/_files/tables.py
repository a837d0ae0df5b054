"""The standards' tables, which ship as CSV files beside the modules that use them."""

import csv
import functools
from importlib import resources


@functools.cache
def table(package: str | None, name: str) -> tuple[dict[str, str], ...]:
    text = resources.files(str(package)).joinpath(f"{name}.csv").read_text("utf-8")
    return tuple(csv.DictReader(text.splitlines()))
