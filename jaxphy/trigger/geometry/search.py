"""A detector, a grid, and the table of flight times between them."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int

from jaxphy._core import checks, meshes
from jaxphy._core.struct import Struct, static
from jaxphy.trigger.geometry.detector import Detector, check_detector
from jaxphy.trigger.geometry.grids import Grid
from jaxphy.trigger.geometry.shares import Shares
from jaxphy.trigger.geometry.water import LIGHT_SPEED
from pallas_kernels.shared.sizes import TILE_VERTICES, ceil_div

MAX_BIN_WIDTH = 10_000  # ns
_MAX_TABLE_ENTRIES = 2**31 - 1
_ENTRIES_PER_TASK = 2**19


class Search(Struct):
    """Where to look for events. It is built on the host, once, and holds a large table.

    Pass it to a jitted function as an argument: closed over, the table is compiled in.

    Args:
        detector: The PMTs.
        grid: The trial vertices.
        bin_width: In whole ns. None is trunc(√3 · spacing / 4c), as in TriggerApplication.
        mesh: Devices to search on together. The results are those of one device.
        shard_over: What each of them takes a share of: "vertices", which also divides the table,
            or "time". Without a mesh it is unused.

    Attributes:
        vertices: `[vertex, 3]`, in cm.
        noise_allowance: The whole part of the mean number of dark hits in two bins.
        max_flight_time: Over all vertices and PMTs, in ns. It is added to every corrected time.
    """

    detector: Detector
    vertices: Float[Array, "vertex 3"]
    _table: Int[Array, "pmt column"]  # a column for each vertex, then padding to whole tiles
    noise_allowance: Int[Array, ""]
    num_water: int = static()
    bin_width: int = static()
    max_flight_time: int = static()
    mesh: Mesh | None = static()
    shard_over: str = static()

    def __init__(
        self,
        detector: Detector,
        grid: Grid,
        bin_width: int | None = None,
        *,
        mesh: Mesh | None = None,
        shard_over: Literal["vertices", "time"] = "vertices",
    ) -> None:
        check_detector(detector)
        checks.choice("shard_over", shard_over, ("vertices", "time"))
        meshes.check_mesh(mesh)
        checks.instance(
            "grid", grid, Grid, "use symmetric_grid(detector), or Grid(points, spacing)"
        )
        if bin_width is None:
            bin_width = int(math.sqrt(3) * grid.spacing / (4 * LIGHT_SPEED))
            if bin_width == 0:
                raise ValueError(
                    f"a spacing of {grid.spacing:g} cm gives bins narrower than 1 ns; use 52 cm or "
                    "more, or pass bin_width"
                )
        bin_width = checks.static_int("bin_width", bin_width, 1, MAX_BIN_WIDTH)
        vertices = checks.host_array("grid", grid.positions, "f")
        table = _flight_times(checks.host_array("detector", detector.positions, "f"), vertices)
        self._set(num_water=grid.num_water, bin_width=bin_width, max_flight_time=int(table.max()))
        self._set(vertices=checks.leaf(vertices, np.float32), mesh=mesh, shard_over=shard_over)
        with jax.ensure_compile_time_eval():
            self._set(_table=self._placed(table))
        self._set_detector(detector)

    @property
    def num_vertices(self) -> int:
        return self.vertices.shape[0]

    @property
    def flight_times(self) -> Int[Array, "vertex pmt"]:
        """In whole ns, as int16."""
        return with_whole_table(self)._table[:, : self.num_vertices].T

    def num_bins(self, duration: float) -> int:
        """How many bins, from bin 0, hold every hit from time 0 to `duration` ns."""
        latest = int(checks.static_real("duration", duration, 0, 2**31))
        return (latest + self.max_flight_time) // self.bin_width + 1

    def replace(self, **changes: Any) -> Self:
        """Return a copy whose `detector` has other masks, offsets or noise. The table is shared."""
        detector = changes.pop("detector", self.detector)
        check_detector(detector)
        old, new = self.detector.positions, detector.positions
        same = old.shape == new.shape if checks.is_traced(old, new) else np.array_equal(old, new)
        if changes:
            raise ValueError(
                f"only the detector can be replaced; make a new Search for {min(changes)}"
            )
        if not same:
            raise ValueError(
                "only a detector with the same PMT positions can be replaced; make a new Search"
            )
        changed = self._with()
        changed._set_detector(detector)
        return changed

    def _with(self, **fields: Any) -> Self:
        changed = copy.copy(self)
        changed._set(**fields)
        return changed

    @property
    def _shares(self) -> Shares:
        return Shares(self.num_vertices, self.num_water, self.mesh.size if self.mesh else 1)

    @property
    def _table_spec(self) -> P:
        if self.mesh is not None and self.shard_over == "vertices":
            return meshes.split(self.mesh, axis=1)
        return P()

    def _placed(self, table: np.ndarray) -> Array:
        if self.mesh is None:
            return jax.device_put(table)
        if self.shard_over == "vertices":
            table = table[:, self._shares.vertex_of_column]
        return meshes.place(table, self.mesh, self._table_spec)

    def _set_detector(self, detector: Detector) -> None:
        noise = detector.expected_noise(2 * self.bin_width)
        # Traced, it is float32, whose rounding must not take 1 off a whole number.
        allowance = (
            jnp.minimum(noise * (1 + 2**-21), 2**30)
            if checks.is_traced(noise)
            else min(noise, 2**30)
        )
        self._set(detector=detector, noise_allowance=checks.leaf(allowance, np.int32, ()))


def check_search(search: Any) -> None:
    checks.instance("search", search, Search, "make one with Search(detector, grid)")


def with_whole_table(search: Search) -> Search:
    """The same search with every vertex on each of its devices, as the single stages need it."""
    if search._table_spec == P():
        return search
    return search._with(_table=_gather_table(search), shard_over="time")


@jax.jit
def _gather_table(search: Search) -> Array:
    table = meshes.lay_out(search._table, search.mesh, P())  # type: ignore[arg-type]
    return table[:, search._shares.column_of_vertex]


def _flight_times(pmts: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """In float64: float32 distances truncate to another ns once in 100,000."""
    from scipy.spatial.distance import cdist

    num_columns = ceil_div(len(vertices), TILE_VERTICES) * TILE_VERTICES
    if len(pmts) * num_columns > _MAX_TABLE_ENTRIES:
        raise ValueError(
            f"{len(pmts)} PMTs and {len(vertices)} vertices need a table of over 4 GiB; use a "
            "coarser grid"
        )
    table = np.zeros((len(pmts), num_columns), np.int16)
    rows_per_task = max(_ENTRIES_PER_TASK // num_columns, 1)

    def fill(first: int) -> None:
        rows = slice(first, first + rows_per_task)
        times = cdist(pmts[rows].astype(np.float64), vertices) / LIGHT_SPEED
        if times.max() > np.iinfo(np.int16).max:
            raise ValueError("a vertex is over 7 km from a PMT; positions must be in cm")
        table[rows, : len(vertices)] = times

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, len(pmts), rows_per_task)))
    return table
