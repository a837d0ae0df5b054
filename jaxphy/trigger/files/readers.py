"""The public readers. A file's format is recognised by its content."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxphy._core import checks
from jaxphy.trigger.files import upstream, watchmal
from jaxphy.trigger.geometry.detector import Detector, check_detector

PathLike = str | os.PathLike[str]
Event = tuple[np.ndarray, np.ndarray]


def read_detector(pmts: PathLike, tank: PathLike | None = None, *, dark_rate: float) -> Detector:
    """Read a detector's geometry.

    Args:
        pmts: Lines of `id x y z` with ids from 1, or WatChMaL's geometry .npz.
        tank: One line of `height radius pmt_radius`. None fits the tank to the PMTs.
        dark_rate: In Hz; `read_parameters(...).dark_rate` has upstream's.
    """
    path = Path(pmts)
    positions = (watchmal.read_geometry if _is_zip(path) else upstream.read_positions)(path)
    height, radius = (None, None) if tank is None else upstream.read_tank(Path(tank))
    detector = Detector(positions, height, radius, dark_rate=dark_rate)
    across, along = np.hypot(*positions[:, :2].T), abs(positions[:, 2])
    outside = np.maximum(across - detector.radius, along - detector.height / 2)
    if np.mean(abs(outside) > 0.1 * detector.radius) > 0.25:
        warnings.warn(
            f"many PMTs of {path} are far from the surface of a tank {detector.height:g} cm high "
            f"and {detector.radius:g} cm in radius; it must be centred, with its axis along z",
            stacklevel=2,
        )
    return detector


def read_hits(path: PathLike, detector: Detector, event: int | None = None) -> Event:
    """Return one event's PMTs, numbered from 0, and its times in ns, in the file's order.

    Args:
        path: Lines of `id time` with ids from 1, or WatChMaL's HDF5 events.
        detector: A PMT that it lacks is refused.
        event: Which one, from 0, if the file has several.
    """
    check_detector(detector)
    numbers, events = open_events(Path(path), detector, event)
    if len(numbers) != 1:
        raise ValueError(f"{path} has {len(numbers)} events; choose one with event=")
    (only,) = events
    return only


def open_events(path: Path, detector: Detector, event: int | None) -> tuple[range, Iterator[Event]]:
    """Return the numbers of the chosen event or of all, and an iterator over them."""
    import h5py

    if _is_zip(path):
        raise ValueError(
            f"{path} is a zip file such as WatChMaL's event .npz, which holds pickled objects; "
            "convert it to HDF5"
        )
    if not (path.is_file() and h5py.is_hdf5(path)):
        return _choose(path, 1, event), iter([upstream.read_hit_table(path, detector.num_pmts)])
    events = watchmal.Events(path, detector.num_pmts)
    numbers = _choose(path, len(events), event)
    return numbers, events.read(numbers)


def _choose(path: Path, num_events: int, event: int | None) -> range:
    if event is None:
        return range(num_events)
    if not num_events:
        raise ValueError(f"{path} has no events")
    event = checks.static_int(f"the event in {path}", event, 0, num_events - 1)
    return range(event, event + 1)


def _is_zip(path: Path) -> bool:
    if not path.is_file():  # A pipe can be read only once.
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"
