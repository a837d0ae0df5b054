"""A study's checked settings, and the loop that simulates one of its points."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, get_args

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jaxphy._core import checks, meshes
from jaxphy._core.memory import check_batch_fits
from jaxphy.nr.channels.response import Sizes
from jaxphy.nr.channels.senders import count_antennas
from jaxphy.nr.coding.words import MAX_RV
from jaxphy.nr.grid.numerology import (
    SUBCARRIERS_PER_PRB,
    SYMBOLS_PER_SLOT,
    symbol_period,
    symbols_in_slot,
)
from jaxphy.nr.link.estimators import TRUE_CHANNEL, EstimatorChoice, default_filters, is_named
from jaxphy.nr.slot.pusch import block_sizes, control_sizes
from jaxphy.nr.studies.air import Air, Lanes
from jaxphy.nr.studies.arguments import check_count, common_spacing, span_of
from jaxphy.nr.studies.counting import Point, add_blocks, blank_curves, has_enough, resumed
from jaxphy.nr.studies.curves import BlerCurves
from jaxphy.nr.studies.modem import Counted, Receiver, receiver_options
from jaxphy.nr.studies.pipelines import Case, Pipelines
from jaxphy.nr.studies.programs import without_collection
from pallas_kernels.shared.sizes import ceil_div

MAX_TRANSMISSIONS = 16
_ROUND_TRIP_SLOTS = 8
_MAX_DEFAULT_BATCH = {"cpu": 64, "other": 1024}
_DEFAULT_GAINS_PER_BATCH = {"cpu": 2**20, "other": 2**25}
_LEAST_BYTES_PER_GAIN = 16  # The channel and its estimate, which every receiver holds at once.
_ECHOES_AS_ANTENNAS = 8  # In the time domain, a port's echoes take about as much memory.


class Study:
    """Each case with each estimator is a curve. The keywords are those of `simulate_bler`.

    `cases` has a label for each, or the one label None for a lone `Pusch`.
    """

    def __init__(
        self,
        key: PRNGKeyArray,
        cases: Mapping[Any, Case],
        estimators: Mapping[str, EstimatorChoice],
        max_slots: int,
        *,
        num_antennas: int | None = None,
        max_transmissions: int = 1,
        rv_sequence: Sequence[int] = (0, 2, 3, 1),
        round_trip: float | None = None,
        time_domain: bool = False,
        count: Counted = "data",
        batch_size: int | None = None,
        known_noise: bool = False,
        subcarrier_spacing: float | None = None,
        mesh: Mesh | None = None,
        **options: Any,
    ) -> None:
        key, options = checks.single_key("key", key), receiver_options(options)
        meshes.check_mesh(mesh)
        puschs = [case.pusch for case in cases.values()]
        senders = [case.surroundings.senders for case in cases.values()]
        start_prb, num_prb = span_of(puschs)
        extended_cp = puschs[0].group.extended_cp
        spacing = common_spacing(estimators, subcarrier_spacing, extended_cp)
        slot = symbols_in_slot(extended_cp) * symbol_period(extended_cp) / spacing
        round_trip = _ROUND_TRIP_SLOTS * slot if round_trip is None else round_trip
        air = Air(
            Sizes(count_antennas(num_antennas, senders[0]), num_prb, extended_cp),
            start_prb,
            spacing,
            checks.flag("time_domain", time_domain),
            checks.static_real("round_trip, in seconds,", round_trip, slot, 1),
            any(is_named(estimator, TRUE_CHANNEL) for estimator in estimators.values()),
        )
        versions = _check_harq(max_transmissions, rv_sequence, count, puschs)
        receiver = Receiver(air, versions, count, checks.flag("known_noise", known_noise), options)
        num_ports = max(sum(sum(x.ports_per_ue) for x in own) for own in senders)
        batch_size = _check_batch_size(batch_size, max_slots, air, num_ports, mesh)

        self.num_transmissions = len(versions) if versions else 1
        self._places = [(i, j) for i in range(len(cases)) for j in range(len(estimators))]
        self.labels = tuple(
            name if label is None else f"{name}: {label}" for label in cases for name in estimators
        )
        self._is_adaptive = [is_named(x, "adaptive") for _ in cases for x in estimators.values()]
        has_cuphys = any(is_named(estimator, "mmse") for estimator in estimators.values())
        self._filters_for = (spacing, puschs[0].group.dmrs.config_type) if has_cuphys else None
        self._block_size = np.array([block_sizes(puschs[case]) for case, _ in self._places])
        self._pipelines = Pipelines(
            key,
            receiver,
            list(cases.values()),
            list(estimators.values()),
            batch_size,
            mesh,
        )

    def curves(self, points: np.ndarray, earlier: BlerCurves | None) -> BlerCurves:
        """This study's labels and `points` first, with the counts and the rest of `earlier`."""
        blank = blank_curves(self.labels, points, self._block_size, self.num_transmissions)
        return blank if earlier is None else resumed(blank, earlier)

    @property
    def order(self) -> list[int]:
        """In which to run the curves. The adaptive estimator compiles longest, so it comes last."""
        return sorted(range(len(self.labels)), key=self._is_adaptive.__getitem__)

    def compile(self, curves: Iterable[int]) -> None:
        """Trace their programs, which shows any mistake, and compile them in the background."""
        threads = ThreadPoolExecutor()
        if self._filters_for:
            threads.submit(default_filters, *self._filters_for)  # It is cached.
        with without_collection():
            for curve in curves:
                self._pipelines.compile(*self._places[curve], threads)
        threads.shutdown(wait=False)

    def simulate(
        self, curves: BlerCurves, at: Point, num_errors: int, max_slots: int
    ) -> Iterator[None]:
        """Add blocks to a point of `curves` until they are enough, and yield after each batch.

        A lane whose block is through takes the next at once. Blocks are counted in their order.
        """
        if has_enough(curves, at, num_errors, max_slots):
            return
        place, size = self._places[at[0]], self._pipelines.batch_size
        run = functools.partial(self._pipelines.run, *place, curves.snr_db[at[1]])
        memory = self._pipelines.blank(*place)
        block, attempt = curves.num_slots[at] + np.arange(size), np.zeros(size, int)
        # For each block that is begun and not counted: how often each UE has failed on it.
        failures = np.zeros((size, curves.num_errors.shape[-1]), int)
        while not has_enough(curves, at, num_errors, max_slots):
            wrong, memory = run(Lanes(block.astype(np.int32), attempt.astype(np.int32)), memory)
            first = curves.num_slots[at]
            still_wrong = wrong & (failures[block - first] == attempt[:, None])
            failures[block - first] += still_wrong
            is_through = ~still_wrong.any(axis=1) | (attempt + 1 == self.num_transmissions)
            attempt = np.where(is_through, 0, attempt + 1)
            block[is_through] = first + len(failures) + np.arange(is_through.sum())
            failures = np.pad(failures, [(0, is_through.sum()), (0, 0)])
            done, failures = np.split(failures, [block.min() - first])
            add_blocks(curves, at, done[: max_slots - first], num_errors)
            yield


def _check_harq(
    max_transmissions: Any, rv_sequence: Any, count: Any, puschs: Sequence[Any]
) -> tuple[int, ...] | None:
    """The version of each transmission, if there are several."""
    checks.choice("count", count, get_args(Counted))
    if count != "data" and not all(all(control_sizes(pusch, count)) for pusch in puschs):
        raise ValueError(f"count={count!r} needs a uci with num_{count}_bits for every UE")
    most = checks.static_int("max_transmissions", max_transmissions, 1, MAX_TRANSMISSIONS)
    versions = checks.static_ints("rv_sequence", rv_sequence, 0, MAX_RV)
    if not versions:
        raise ValueError("rv_sequence must list at least one version, such as (0, 2, 3, 1)")
    if most == 1:
        return None
    if count != "data" or not all(all(pusch.has_data) for pusch in puschs):
        raise ValueError("only data is sent again, so counting UCI needs max_transmissions=1")
    if any(rv not in (0, versions[0]) for pusch in puschs for rv in pusch.rv):
        raise ValueError("with HARQ, rv_sequence sets the versions; leave out the PUSCH's rv")
    return tuple(np.resize(versions, most).tolist())


def _check_batch_size(
    batch_size: Any, max_slots: int, air: Air, num_ports: int, mesh: Mesh | None
) -> int:
    """Rounded up to a multiple of the devices."""
    num_devices = mesh.size if mesh else 1
    per_antenna = num_ports * SYMBOLS_PER_SLOT * SUBCARRIERS_PER_PRB * air.sizes.num_prb
    if batch_size is None:
        device = "cpu" if jax.default_backend() == "cpu" else "other"
        gains = per_antenna * (air.sizes.num_antennas + air.time_domain * _ECHOES_AS_ANTENNAS)
        fitting = max(_DEFAULT_GAINS_PER_BATCH[device] // gains, 1)
        batch_size = num_devices * min(fitting, _MAX_DEFAULT_BATCH[device])
    share = ceil_div(min(check_count("batch_size", batch_size), max_slots), num_devices)
    least_bytes = share * _LEAST_BYTES_PER_GAIN * per_antenna * air.sizes.num_antennas
    check_batch_fits(batch_size, least_bytes, mesh)
    return share * num_devices
