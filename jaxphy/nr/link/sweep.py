"""The Monte Carlo sweep of block error rate against SNR."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from jaxphy._core import checks, meshes
from jaxphy.nr.channels.fading import MAX_ANTENNAS
from jaxphy.nr.channels.slots import check_snr
from jaxphy.nr.channels.tdl import TdlChannel, check_channel
from jaxphy.nr.detection.estimators import NAMES, TRUE_CHANNEL, Estimator
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.grid.elements import data_mask
from jaxphy.nr.link.chain import check_methods
from jaxphy.nr.link.curves import BlerCurves
from jaxphy.nr.link.pusch import Pusch, check_pusch
from jaxphy.nr.link.trials import Trials
from pallas_kernels.sizes import ceil_div

ALL_ESTIMATORS = (*NAMES, TRUE_CHANNEL)
_MAX_COUNT = 2**30
_MAX_DEFAULT_BATCH = {"cpu": 64, "other": 512}
_DEFAULT_GAINS_PER_BATCH = {"cpu": 2**20, "other": 2**25}
_SET_BY_THE_SWEEP = ("estimator", "noise_var", "soft_buffer", "grid_start_prb")


def simulate_bler(
    key: PRNGKeyArray,
    pusch: Pusch,
    channel: TdlChannel,
    snr_db: ArrayLike | Sequence[float],
    estimators: Sequence[str] | Mapping[str, Estimator] = ALL_ESTIMATORS,
    *,
    num_antennas: int = 4,
    num_errors: int = 100,
    max_slots: int = 2000,
    batch_size: int | None = None,
    known_noise: bool = False,
    subcarrier_spacing: float = 30e3,
    mesh: Mesh | None = None,
    progress: bool = True,
    callback: Callable[[BlerCurves], Any] | None = None,
    **options: Any,
) -> BlerCurves:
    """Measure the block error rate of several estimators at each SNR, with one compilation.

    Every point sees the same sequence of bits, channels and noise, so that differences between
    curves are more certain than the curves.

    Args:
        key: Draws the slots. The same key gives the same result.
        pusch: What to send; not a batch.
        channel: The statistics of the channel; not a batch.
        snr_db: The points, each the SNR of one layer at one antenna.
        estimators: Some of "least_squares", "mmse", "adaptive" and "true"; or a dict from labels
            to those, `Filters` or functions, as in `channel_state`. Functions get a batch of slots.
        num_antennas: Receive antennas.
        num_errors: A point ends with the slot in which every UE has had this many errors,
        max_slots: or after this many slots.
        batch_size: Slots in one call. It sets speed and memory, not the draws. None picks one.
        known_noise: Whether the receivers are told the noise variance, or measure it.
        subcarrier_spacing: In Hz.
        mesh: Devices that share each batch's slots. It does not change the draws either.
        progress: Whether to show a bar on standard error.
        callback: Gets the curves so far after each point.
        options: For `receive`, such as `equalizer`.
    """
    from jaxphy._core.progress import progress_bar

    key = checks.single_key("key", key)
    check_pusch(pusch)
    check_channel(channel, pusch.group)
    if pusch.batch_shape or channel.batch_shape or checks.is_traced(pusch, channel):
        raise ValueError("pusch and channel must each be a single one, outside jit and vmap")
    if taken := [name for name in _SET_BY_THE_SWEEP if name in options]:
        raise ValueError(f"the sweep sets {taken[0]} itself; see estimators and known_noise")
    check_methods(options.get("equalizer", "mmse"), options.get("demapper", "exact"))
    points, named = _check_points(snr_db), _check_estimators(estimators)
    num_antennas = checks.static_int("num_antennas", num_antennas, 1, MAX_ANTENNAS)
    num_errors, max_slots = _count("num_errors", num_errors), _count("max_slots", max_slots)
    meshes.check_mesh(mesh)
    num_devices = mesh.size if mesh else 1
    if batch_size is None:
        batch_size = num_devices * _default_batch_size(pusch, num_antennas)
    trials = Trials(
        pusch,
        channel,
        list(named.values()),
        num_antennas,
        ceil_div(min(_count("batch_size", batch_size), max_slots), num_devices),
        checks.flag("known_noise", known_noise),
        options | {"subcarrier_spacing": subcarrier_spacing},
    )
    run = jax.jit(trials.__call__ if mesh is None else trials.on_each_device(mesh))
    run.trace(key, np.int32(0), np.float32(0), np.int32(0))  # Mistakes show before the bar does.

    def batches(estimator: int, point: int) -> Iterator[np.ndarray]:
        for first in range(0, max_slots, num_devices * trials.batch_size):
            wrong = run(key, np.int32(first), np.float32(points[point]), np.int32(estimator))
            yield np.asarray(wrong)[: max_slots - first]

    shape = (len(named), len(points))
    counts = np.zeros(shape, int), np.zeros((*shape, len(pusch.mcs)), int)
    curves = BlerCurves(tuple(named), points, *counts)
    with progress_bar(checks.flag("progress", progress)) as bar:
        task = bar.add_task("compiling", total=math.prod(shape))
        for at in np.ndindex(shape):
            label = f"{curves.estimators[at[0]]} at {points[at[1]]:g} dB"
            for slots, errors in _running_totals(batches(*at), num_errors):
                curves.num_slots[at], curves.num_errors[at] = slots, errors
                bar.update(task, description=f"{label}: {errors.min()} errors in {slots} slots")
            bar.advance(task)
            if callback:
                callback(copy.deepcopy(curves))
    return curves


def _running_totals(batches: Iterator[np.ndarray], enough: int) -> Iterator[tuple[int, np.ndarray]]:
    """The slots and each UE's errors so far, up to the very slot that makes them enough."""
    slots, errors = 0, np.zeros(1, int)
    for wrong in batches:
        totals = errors + wrong.cumsum(axis=0)
        used = min(int((totals.min(axis=1) < enough).sum()) + 1, len(wrong))
        slots, errors = slots + used, totals[used - 1]
        yield slots, errors
        if errors.min() >= enough:
            return


def _count(name: str, value: Any) -> int:
    return checks.static_int(name, checks.whole(value), 1, _MAX_COUNT)


def _check_points(snr_db: Any) -> np.ndarray:
    points = np.atleast_1d(checks.host_array("snr_db", snr_db, "iuf")).astype(float)
    if points.ndim > 1 or not points.size:
        raise ValueError(f"snr_db must be a list of at least one SNR, got shape {points.shape}")
    check_snr(points)
    return points


def _check_estimators(estimators: Any) -> dict[str, Estimator]:
    if isinstance(estimators, str):
        estimators = [estimators]
    if isinstance(estimators, Sequence) and all(isinstance(name, str) for name in estimators):
        estimators = {name: name for name in estimators}
    if not isinstance(estimators, Mapping) or not estimators:
        raise ValueError(
            "estimators must be a list of names, or a dict such as {'mine': function}, with at "
            "least one entry"
        )
    for estimator in estimators.values():
        if not callable(estimator) and not isinstance(estimator, Filters):
            checks.choice("an estimator that is no function or Filters", estimator, ALL_ESTIMATORS)
    return {str(label): estimator for label, estimator in estimators.items()}


def _default_batch_size(pusch: Pusch, num_antennas: int) -> int:
    device = "cpu" if jax.default_backend() == "cpu" else "other"
    gains_per_slot = num_antennas * pusch.group.num_layers * data_mask(pusch.group).size
    return min(
        max(_DEFAULT_GAINS_PER_BATCH[device] // gains_per_slot, 1), _MAX_DEFAULT_BATCH[device]
    )
