"""The file that `jaxphy decode` writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxphy._files.atomic import atomic_write
from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.recording.decoding import Outcome

DECODED_FORMAT_VERSION = 1


class Row(NamedTuple):
    """One UE of one grant."""

    grant: int
    ue: int
    rnti: int
    slot_number: int
    slot_start: float  # in the file's own samples; NaN for a grid, or if no slot was found
    outcome: Outcome


def write_decoded(path: Path, rows: Sequence[Row], *, as_list: bool) -> None:
    """Arrays have an entry for each row, with bits padded by zeros. A lone UE's lack that axis."""
    outcomes = [row.outcome for row in rows]
    columns: dict[str, Any] = {
        name: [getattr(row, name) for row in rows] for name in Row._fields[:-1]
    }
    for name in ("crc_ok", "sinr_db", "frequency_offset", "timing_advance"):
        columns[name] = [getattr(outcome, name) for outcome in outcomes]
    columns["cause"] = [x.diagnosis.cause if x.diagnosis else "" for x in outcomes]
    columns["reason"] = [x.diagnosis.message if x.diagnosis else "" for x in outcomes]
    for part in PARTS:
        columns[f"{part}_ok"] = [outcome.uci_ok[part] for outcome in outcomes]
    for part in ("tb", *PARTS):
        sizes = [len(outcome.bits[part]) for outcome in outcomes]
        padded = np.zeros((len(rows), max(sizes)), np.uint8)
        for bits, size, outcome in zip(padded, sizes, outcomes, strict=True):
            bits[:size] = outcome.bits[part]
        columns |= {f"{part}_bits": padded, f"num_{part}_bits": sizes}
    if not as_list and len(rows) == 1:
        columns = {name: column[0] for name, column in columns.items()}
    with atomic_write(path) as file:
        np.savez_compressed(file, **columns, format_version=DECODED_FORMAT_VERSION)
