"""WatChMaL's HDF5 events, which number PMTs from 0, and its geometry .npz."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxphy._files.arrays import MAX_ARRAY_BYTES, open_arrays, parsing
from jaxphy.trigger.geometry.detector import check_points
from jaxphy.trigger.times import time_limit

_DATASETS = {"hit_pmt": "iu", "hit_time": "iuf", "event_hits_index": "iu"}
_MAX_LENGTH = MAX_ARRAY_BYTES // 8


def read_geometry(path: Path) -> np.ndarray:
    """Return the positions in order of tube number."""
    with open_arrays(path) as file:
        positions = check_points(f"position in {path}", file.read("position"))
        if "tube_no" not in file.entries:
            return positions
        tubes = file.read("tube_no")
    if not np.array_equal(np.sort(tubes.ravel()), np.arange(1, len(positions) + 1)):
        raise ValueError(f"tube_no in {path} must hold each of 1..{len(positions)} once")
    return positions[np.argsort(tubes.ravel())]


class Events:
    """The events of an HDF5 file, read one at a time."""

    def __init__(self, path: Path, num_pmts: int) -> None:
        self._path, self._num_pmts = path, num_pmts
        with self._open() as file:
            pmt, time, index = (self._dataset(file, name) for name in _DATASETS)
            if len(pmt) != len(time):
                raise ValueError(f"{path} has {len(pmt)} hit_pmt but {len(time)} hit_time")
            self._bounds = np.append(self._read(index, 0, len(index)).astype(np.int64), len(pmt))
        if self._bounds[0] != 0 or (np.diff(self._bounds) < 0).any():
            raise ValueError(
                f"event_hits_index in {path} must rise from 0 to at most {self._bounds[-1]}"
            )

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def read(self, events: range) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with self._open() as file:
            for event in events:
                start, stop = self._bounds[event : event + 2]
                pmt, time = (self._read(file[name], start, stop) for name in list(_DATASETS)[:2])
                unknown = (pmt < 0) | (pmt >= self._num_pmts)
                problem = f"is an unknown PMT; in HDF5 the numbers are 0..{self._num_pmts - 1}"
                self._refuse(unknown, "hit_pmt", pmt, event, problem)
                limit, wide = time_limit(time), np.float64 if time.dtype.kind == "f" else np.int64
                problem = f"is not a finite time within ±{limit:g} ns"
                self._refuse(~(abs(time.astype(float)) <= limit), "hit_time", time, event, problem)
                yield pmt.astype(np.int32), time.astype(wide)

    def _open(self) -> Any:
        import h5py

        with parsing(self._path):
            return h5py.File(self._path, "r")

    def _dataset(self, file: Any, name: str) -> Any:
        dataset = file.get(name)
        if getattr(dataset, "ndim", None) != 1 or dataset.dtype.kind not in _DATASETS[name]:
            kind = "numbers" if "f" in _DATASETS[name] else "integers"
            raise ValueError(f"{self._path} needs a flat dataset of {kind} called {name}")
        return dataset

    def _read(self, dataset: Any, start: int, stop: int) -> np.ndarray:
        if stop - start > _MAX_LENGTH:
            raise ValueError(f"{self._path} has over {_MAX_LENGTH} events, or hits in one event")
        with parsing(self._path):
            return dataset[start:stop]

    def _refuse(
        self, wrong: np.ndarray, name: str, values: np.ndarray, event: int, problem: str
    ) -> None:
        if wrong.any():
            row = wrong.argmax()
            entry = f"{name}[{self._bounds[event] + row}] = {values[row]}"
            raise ValueError(f"{self._path}, event {event}: {entry} {problem}")
