"""`estimate_schedule` on random schedules, against uniform groups of the same total."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import timing, workloads
from benchmarks.checks import require
from benchmarks.tables import microseconds, print_table
from jaxphy import nr
from jaxphy.nr.estimation.scheduled import estimate_schedule
from jaxphy.nr.slot.schedule import Schedule

CARRIER_PRB = 273
_MAX_GROUPS = 192
_MAX_ERROR_DB = -60.0

Timed = tuple[Any, timing.Arguments]


class Load(NamedTuple):
    num_cells: int
    groups_per_cell: int
    mean_prb: int
    num_antennas: int = 4
    layer_counts: tuple[int, ...] = (4,)  # that the groups take in turn
    dmrs: nr.Dmrs = workloads.TWO_SINGLE

    @property
    def mean_layers(self) -> int:
        return sum(self.layer_counts) // len(self.layer_counts)

    def describe(self) -> list[Any]:
        num_groups = self.num_cells * self.groups_per_cell
        layers = "–".join(map(str, sorted({min(self.layer_counts), max(self.layer_counts)})))
        share = f"{self.groups_per_cell * self.mean_prb / CARRIER_PRB:.0%}"
        return [self.num_cells, num_groups, self.mean_prb, share, self.num_antennas, layers]


LOADS = [
    Load(1, 13, 21),
    Load(1, 13, 21, num_antennas=64),
    Load(16, 1, 22),
    Load(16, 3, 22),
    Load(16, 6, 22),
    Load(16, 12, 22),
    Load(16, 12, 22, layer_counts=(1, 2, 3)),
    Load(16, 12, 22, 16, (8,), workloads.ONE_DOUBLE),
    Load(64, 3, 91),
    Load(64, 1, 273),
    Load(16, 1, 272),
    Load(16, 1, 273),
]
DEFAULT_LOADS = [Load(1, 13, 21), Load(16, 12, 22), Load(64, 1, 273)]
HEADER = [
    *("Cells", "Groups", "Mean PRBs", "Load", "Antennas", "Layers", "Delay"),
    *("Uniform", "In place", "Ratio", "Cleared", "Ratio", "XLA"),
]


def run() -> None:
    print(f"µs of {'device' if timing.on_gpu() else 'wall'} time.\n")
    print_table(HEADER, rows(LOADS if timing.on_gpu() else LOADS[:1]))
    loads = DEFAULT_LOADS if timing.on_gpu() else DEFAULT_LOADS[:1]
    print_table([*HEADER[:6], "Default estimator", "XLA"], map(default_row, loads))


def default_row(load: Load) -> list[Any]:
    schedule = random_schedule(load)
    arguments = [(grid, schedule) for grid in _grids(load)]
    fastest, xla = (
        jax.jit(functools.partial(estimate_schedule, implementation=name))
        for name in ("auto", "xla")
    )
    workloads.check_against_xla(fastest(*arguments[0]).h, xla(*arguments[0]).h)
    return [*load.describe(), *(microseconds(timing.seconds(f, arguments)) for f in (fastest, xla))]


def rows(loads: list[Load]) -> Iterator[list[Any]]:
    for load in loads:
        for delay in ("fixed", "tracked"):
            yield [*load.describe(), delay, *measure(prepare(load, delay))]


def measure(calls: list[Timed]) -> list[str]:
    uniform, in_place, cleared, xla = (timing.seconds(*call) for call in calls)
    ratios = [[microseconds(t), f"{t / uniform:.2f}"] for t in (in_place, cleared)]
    return [microseconds(uniform), *ratios[0], *ratios[1], microseconds(xla)]


def prepare(load: Load, delay: Any) -> list[Timed]:
    """The calls that `measure` times, each checked first."""
    schedule, groups, filters = random_schedule(load), uniform_groups(load), nr.design_filters()
    grids = _grids(load)
    fastest: Any = "pallas" if timing.kernels_run() else "xla"
    xla, cleared = (_scheduled(delay, name) for name in ("xla", fastest))
    alike = workloads.estimator(delay, fastest)
    expected = xla(grids[0], schedule, filters).h
    check_last_group(expected, grids[0], schedule, load, delay)
    in_place = _InPlace(cleared, jnp.zeros_like(expected))
    in_place(grids[0], schedule, filters)
    for h in (cleared(grids[0], schedule, filters).h, in_place.h):
        check_close(h, expected, "the XLA version")
    h, expected = (
        estimate(grids[0], groups, filters).h
        for estimate in (alike, workloads.estimator(delay, "xla"))
    )
    check_close(h, expected, "the XLA version of uniform groups")

    arguments = [(grid, schedule, filters) for grid in grids]
    baseline = alike, [(grid, groups, filters) for grid in grids]
    return [baseline, *((estimate, arguments) for estimate in (in_place, cleared, xla))]


def random_schedule(load: Load) -> Schedule:
    """Each cell's total is cut at random places, and so are the gaps. The table has 192 rows."""
    rng, count = np.random.default_rng(0), load.groups_per_cell
    total, max_layers = count * load.mean_prb, max(4, *load.layer_counts)
    sizes, starts = [], []
    for _ in range(load.num_cells):
        cuts = np.sort(rng.choice(np.arange(1, total), count - 1, replace=False))
        sizes.append(np.diff(cuts, prepend=0, append=total))
        starts.append(np.append(0, cuts) + np.sort(rng.integers(0, CARRIER_PRB - total + 1, count)))
    padding = 0, _MAX_GROUPS - load.num_cells * count
    return Schedule(
        cell=np.arange(_MAX_GROUPS) // count,
        start_prb=np.pad(np.concatenate(starts), padding),
        num_prb=np.pad(np.concatenate(sizes), padding),
        num_layers=np.resize(load.layer_counts, _MAX_GROUPS),
        ports=rng.permuted(np.tile(np.arange(max_layers), (_MAX_GROUPS, 1)), axis=1),
        n_id=rng.integers(0, 65536, (_MAX_GROUPS, 1)),
        slot_number=3,
        dmrs_positions=load.dmrs.positions,
        dmrs_length=load.dmrs.length,
        max_dmrs_length=load.dmrs.length,
    )


def uniform_groups(load: Load) -> nr.UeGroup:
    """As many groups on the same grids, all of the mean size, as `[cell, group]`."""
    rng, shape = np.random.default_rng(0), (load.num_cells, load.groups_per_cell)
    return nr.UeGroup(
        load.dmrs,
        load.mean_prb,
        ports=rng.permuted(np.tile(np.arange(load.mean_layers), (*shape, 1)), axis=-1),
        start_prb=np.arange(load.groups_per_cell) * (CARRIER_PRB // load.groups_per_cell),
        n_id=rng.integers(0, 65536, (*shape, 1)),
        slot_number=3,
    )


def check_last_group(
    h: jax.Array, rx_grid: jax.Array, schedule: Schedule, load: Load, delay: Any
) -> None:
    table, row = jax.device_get(schedule), load.num_cells * load.groups_per_cell - 1
    start, num_prb, num_layers = table.start_prb[row], table.num_prb[row], table.num_layers[row]
    layers = {"ports": table.ports[row, :num_layers], "n_id": table.n_id[row, :num_layers]}
    group = nr.UeGroup(load.dmrs, num_prb, start_prb=start, slot_number=3, **layers)
    alone = nr.estimate_channel(rx_grid[-1], group, nr.design_filters(), delay=delay).h
    own = np.asarray(h)[-1, :, :num_layers, :, 12 * start : 12 * (start + num_prb)]
    check_close(own, alone, "estimate_channel")


def check_close(h: Any, expected: Any, name: str) -> None:
    """Every PRB is judged alone, so one without a group must be exactly zero."""
    h, expected = (np.asarray(x).reshape(-1, 12) for x in (h, expected))
    error, power = (np.sum(abs(x) ** 2, axis=1) for x in (h - expected, expected))
    require(error <= 10 ** (_MAX_ERROR_DB / 10) * power, f"over {_MAX_ERROR_DB} dB from {name}")


@functools.cache
def _scheduled(delay: Any, implementation: Any) -> Any:
    options = {"delay": delay, "implementation": implementation}
    return jax.jit(functools.partial(estimate_schedule, **options))


@functools.cache
def _updating(estimate: Any) -> Any:
    return jax.jit(lambda h, *inputs: estimate(*inputs, into=h), donate_argnums=0)


def _grids(load: Load) -> list[jax.Array]:
    shape = (load.num_cells, load.num_antennas, 14, 12 * CARRIER_PRB)
    rx_grid = jax.random.normal(jax.random.key(0), shape, jnp.complex64)
    planes = len(load.dmrs.symbols) + load.mean_layers * len(load.dmrs.positions)
    num_prb = load.num_cells * load.groups_per_cell * load.mean_prb
    num_sets = timing.num_input_sets(8 * 12 * num_prb * load.num_antennas * planes)
    return [rx_grid, *(jnp.copy(rx_grid) for _ in range(num_sets - 1))]


class _InPlace:
    """Writes each estimate over the last one. With `trace` and `lower` it passes for jitted."""

    def __init__(self, estimate: Any, h: jax.Array) -> None:
        self._update = _updating(estimate)
        self.h, self.trace, self.lower = h, self._update.trace, self._update.lower

    def __call__(self, *inputs: Any) -> jax.Array:
        result = self._update(self.h, *inputs)
        self.h = result.h
        return result.valid  # The profiler waits for results only after `h` is donated again.
