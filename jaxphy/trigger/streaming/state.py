"""Where a stream stands, and the file that holds it."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxphy._files.arrays import open_arrays
from jaxphy._files.atomic import atomic_write
from jaxphy.trigger.geometry.search import Search
from jaxphy.trigger.scoring.methods import Cone, Directions, Method, Plain
from jaxphy.trigger.selection.rules import Rules
from jaxphy.trigger.streaming.backlog import LONG_AGO, Backlog, Run, admit

FORMAT_VERSION = 1
_METHODS = {"plain": Plain, "directions": Directions, "cone": Cone}


class Position(NamedTuple):
    """Bins count from time 0."""

    newest_time: int
    next_bin: int  # the first not yet searched
    next_group_bin: int  # the first that is out of the last leader's reach
    next_open_bin: int  # the first after the last trigger's gate
    num_hits: int = 0
    num_late_hits: int = 0

    @classmethod
    def at_start(cls, bin_width: int) -> "Position":
        return cls(LONG_AGO, *[LONG_AGO // bin_width] * 3)


class Saved(NamedTuple):
    rules: Rules
    method: Method
    tolerance: int
    position: Position
    held: Run


def save_state(path: Path, state: Saved, search: Search) -> None:
    (method_name,) = (name for name, kind in _METHODS.items() if isinstance(state.method, kind))
    record = {
        "search": _fingerprint(search),
        "rules": _plain_fields(state.rules),
        "method": method_name,
        "method_settings": _plain_fields(state.method),
        "tolerance": state.tolerance,
        "position": state.position._asdict(),
    }
    with atomic_write(path) as file:
        np.savez(
            file,
            format_version=FORMAT_VERSION,
            stream=json.dumps(record),
            pmt=state.held.pmt,
            time=state.held.time,
        )


def load_state(path: Path, search: Search) -> Saved:
    with open_arrays(path) as file:
        if not {"format_version", "stream"} <= file.entries.keys():
            raise ValueError(f"{path} is not a saved Stream; it holds {file.describe()}")
        if (version := file.read("format_version").tolist()) != FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {version}, and this jaxphy reads {FORMAT_VERSION}; "
                "upgrade it"
            )
        text, pmt, time = (file.read(name) for name in ("stream", "pmt", "time"))
    try:
        record = json.loads(text.item())
        same_search = record["search"] == _fingerprint(search)
        settings = Rules(**record["rules"]), _METHODS[record["method"]](**record["method_settings"])
        position = Position(**{name: int(value) for name, value in record["position"].items()})
        if same_search:
            pieces = admit(pmt, time, np.asarray(search.detector.live), LONG_AGO, -LONG_AGO)
            held = Backlog(run for run, *_ in pieces).merged(LONG_AGO)
            return Saved(*settings, record["tolerance"], position, held)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    raise ValueError(
        f"{path} was saved with another search; pass one with the same PMTs, masks, offsets, dark "
        "rate and vertices"
    )


def _plain_fields(settings: Any) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in vars(settings).items()}


def _fingerprint(search: Search) -> str:
    detector = search.detector
    sizes = search.num_vertices, search.num_water, search.bin_width, search.max_flight_time
    # In sixteenths of a cm: a sine's last bit differs between machines.
    vertices = np.round(16 * np.asarray(search.vertices))
    parts = detector.positions, detector.live, detector.time_offsets, search.noise_allowance
    digest = hashlib.sha256()
    for part in (sizes, vertices, *parts):
        digest.update((np.asarray(part, "<f8") + 0.0).tobytes())  # −0 becomes 0
    return digest.hexdigest()
