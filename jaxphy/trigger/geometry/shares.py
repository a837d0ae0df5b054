"""Which vertices each device takes, when a search is split over them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int32

from pallas_kernels.shared.sizes import TILE_VERTICES, ceil_div


class Shares(NamedTuple):
    """Each device has a run of the water-like vertices, then one of the wall-like.

    A class that does not divide evenly repeats its last vertex. A device's vertices stay in order,
    so it breaks ties as the whole search would.
    """

    num_vertices: int
    num_water: int
    num_devices: int

    @property
    def water_per_device(self) -> int:
        return ceil_div(self.num_water, self.num_devices)

    @property
    def vertices(self) -> Int32[np.ndarray, "device own"]:
        runs = []
        for start, stop in ((0, self.num_water), (self.num_water, self.num_vertices)):
            count = ceil_div(stop - start, self.num_devices)
            run = start + np.arange(self.num_devices * count, dtype=np.int32)
            runs.append(np.minimum(run, stop - 1).reshape(self.num_devices, count))
        return np.concatenate(runs, axis=1)

    @property
    def vertex_of_column(self) -> Int32[np.ndarray, " column"]:
        """The devices' tables side by side, each padded to whole tiles."""
        own = self.vertices
        return np.pad(own, [(0, 0), (0, -own.shape[1] % TILE_VERTICES)], "edge").ravel()

    @property
    def column_of_vertex(self) -> Int32[np.ndarray, " padded_vertex"]:
        """The way back to one device's table, padding included."""
        columns = np.unique(self.vertex_of_column, return_index=True)[1].astype(np.int32)
        return np.pad(columns, (0, -len(columns) % TILE_VERTICES))
