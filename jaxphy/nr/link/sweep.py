"""The Monte Carlo sweep of block error rate against SNR."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from jaxphy._core import checks, meshes
from jaxphy._core.memory import check_batch_fits
from jaxphy._files.text import printable
from jaxphy.nr.channels.protocol import MAX_ANTENNAS
from jaxphy.nr.channels.slots import check_snr
from jaxphy.nr.channels.tdl import TdlChannel, for_ues
from jaxphy.nr.estimation.filters import Filters, spacing_of
from jaxphy.nr.grid.resources import data_mask
from jaxphy.nr.link.curves import BlerCurves, check_curves
from jaxphy.nr.link.estimators import NAMES, TRUE_CHANNEL, EstimatorChoice, filters_of
from jaxphy.nr.link.trials import Trials, channel_span, receiver_options
from jaxphy.nr.slot.pusch import Pusch, check_pusch
from pallas_kernels.shared.sizes import ceil_div

ALL_ESTIMATORS = (*NAMES, TRUE_CHANNEL)
_MAX_COUNT = 2**30
_MAX_DEFAULT_BATCH = {"cpu": 64, "other": 512}
_DEFAULT_GAINS_PER_BATCH = {"cpu": 2**20, "other": 2**25}
_LEAST_BYTES_PER_GAIN = 16  # The channel and its estimate, which every receiver holds at once.
_SET_BY_THE_SWEEP = ("estimator", "noise_var", "soft_buffer", "grid_start_prb")


def simulate_bler(
    key: PRNGKeyArray,
    pusch: Pusch,
    channel: TdlChannel,
    snr_db: ArrayLike | Sequence[float],
    estimators: Sequence[str] | Mapping[str, EstimatorChoice] = ALL_ESTIMATORS,
    *,
    num_antennas: int = 4,
    num_errors: int = 100,
    max_slots: int = 2000,
    batch_size: int | None = None,
    known_noise: bool = False,
    subcarrier_spacing: float | None = None,
    mesh: Mesh | None = None,
    progress: bool = True,
    callback: Callable[[BlerCurves], Any] | None = None,
    resume: BlerCurves | None = None,
    **options: Any,
) -> BlerCurves:
    """Measure the block error rate of several estimators at each SNR, with one compilation.

    Every point sees the same sequence of bits, channels and noise, so that differences between
    curves are more certain than the curves.

    Args:
        key: Draws the slots. The same key gives the same result.
        pusch: What to send; not a batch. A UE without data counts errors in its UCI.
        channel: The statistics of the channel; not a batch. A tuple gives each UE its own value.
        snr_db: The points, each the SNR of one layer at one antenna.
        estimators: Some of "least_squares", "mmse", "auto", "adaptive" and "true"; or a dict from
            labels to those, `Filters` or functions, as in `channel_state`. Functions get a batch
            of slots.
        num_antennas: Receive antennas.
        num_errors: A point ends with the slot in which every UE has had this many errors,
        max_slots: or after this many slots.
        batch_size: Slots in one call. It sets speed and memory, not the draws. None picks one.
            One that cannot fit in memory is refused.
        known_noise: Whether the receivers are told the noise variance, or measure it.
        subcarrier_spacing: In Hz. None is that of any filters among the estimators, or else 30e3.
        mesh: Devices that share each batch's slots. It does not change the draws either.
        progress: Whether to show a bar on standard error.
        callback: Gets the curves so far after each point.
        resume: Curves of an earlier call with the same key, link and options. A point with the
            same label and SNR carries on from its counts there, or keeps them if they are enough.
            Its other labels and SNRs are kept as they are, after those of this call.
        options: For `receive`, such as `equalizer`.
    """
    from jaxphy._core.progress import progress_bar

    key = checks.single_key("key", key)
    check_pusch(pusch)
    channel = for_ues(channel, len(pusch.mcs))
    if pusch.batch_shape or channel.batch_shape or checks.is_traced(pusch, channel):
        raise ValueError("pusch and channel must each be a single one, outside jit and vmap")
    if taken := [name for name in _SET_BY_THE_SWEEP if name in options]:
        raise ValueError(f"the sweep sets {taken[0]} itself; see estimators and known_noise")
    chosen = receiver_options(options)
    points, named = _check_points(snr_db), _check_estimators(estimators)
    num_antennas = checks.static_int("num_antennas", num_antennas, 1, MAX_ANTENNAS)
    num_errors, max_slots = _count("num_errors", num_errors), _count("max_slots", max_slots)
    meshes.check_mesh(mesh)
    num_devices = mesh.size if mesh else 1
    if batch_size is None:
        batch_size = num_devices * _default_batch_size(pusch, num_antennas)
    share = ceil_div(min(_count("batch_size", batch_size), max_slots), num_devices)
    least_bytes = share * _LEAST_BYTES_PER_GAIN * _gains_per_slot(pusch, num_antennas)
    check_batch_fits(batch_size, least_bytes, mesh)
    curves = _starting_curves(tuple(named), points, len(pusch.mcs), resume)
    trials = Trials(
        pusch,
        channel,
        list(named.values()),
        num_antennas,
        share,
        checks.flag("known_noise", known_noise),
        chosen | {"subcarrier_spacing": _common_spacing(named, subcarrier_spacing, pusch)},
    )
    run = jax.jit(trials.__call__ if mesh is None else trials.on_each_device(mesh))
    # Mistakes show before the bar does.
    traced = run.trace(key, np.int32(0), np.float32(0), np.int32(0))

    def unfinished(at: tuple[int, ...]) -> bool:
        return curves.num_slots[at] < max_slots and curves.num_errors[at].min() < num_errors

    def add_batch(estimator: int, point: int) -> None:
        """Count up to the very slot that makes the errors enough."""
        at = estimator, point
        first = curves.num_slots[at]
        wrong = run(key, np.int32(first), np.float32(points[point]), np.int32(estimator))
        totals = curves.num_errors[at] + np.asarray(wrong)[: max_slots - first].cumsum(axis=0)
        used = min(int((totals.min(axis=1) < num_errors).sum()) + 1, len(totals))
        curves.num_slots[at], curves.num_errors[at] = first + used, totals[used - 1]

    wanted = list(np.ndindex(len(named), len(points)))
    with progress_bar(checks.flag("progress", progress)) as bar:
        task = bar.add_task("compiling", total=len(wanted))
        if any(map(unfinished, wanted)):
            needs: Any = traced.lower().compile().memory_analysis()
            check_batch_fits(batch_size, needs.temp_size_in_bytes, mesh)
        for at in wanted:
            label = f"{printable(curves.estimators[at[0]])} at {points[at[1]]:g} dB"
            while unfinished(at):
                add_batch(*at)
                counts = f"{curves.num_errors[at].min()} errors in {curves.num_slots[at]} slots"
                bar.update(task, description=f"{label}: {counts}")
            bar.advance(task)
            if callback:
                callback(copy.deepcopy(curves))
    return curves


def _starting_curves(
    labels: tuple[str, ...], points: np.ndarray, num_ues: int, resume: BlerCurves | None
) -> BlerCurves:
    """The points that are asked for, followed by any others of `resume`."""
    if resume is None:
        shape = len(labels), len(points)
        return BlerCurves(labels, points, np.zeros(shape, int), np.zeros((*shape, num_ues), int))
    check_curves(resume, "resume")
    if resume.num_errors.shape[-1] != num_ues:
        raise ValueError(
            f"resume has {resume.num_errors.shape[-1]} UEs and pusch has {num_ues}; pass the "
            "curves of the same link"
        )
    same = functools.partial(np.isclose, rtol=1e-9, atol=0)  # A CSV keeps 10 digits.
    labels = tuple(dict.fromkeys((*labels, *resume.estimators)))
    points = np.append(points, [x for x in resume.snr_db if not same(points, x).any()])
    curves = _starting_curves(labels, points, num_ues, None)
    for at in zip(*np.nonzero(resume.num_slots), strict=True):
        now = labels.index(resume.estimators[at[0]]), same(points, resume.snr_db[at[1]])
        curves.num_slots[now], curves.num_errors[now] = resume.num_slots[at], resume.num_errors[at]
    return curves


def _common_spacing(estimators: dict[str, EstimatorChoice], spacing: Any, pusch: Pusch) -> Any:
    for filters in filter(None, map(filters_of, estimators.values())):
        spacing = spacing_of(filters, spacing, pusch.group.extended_cp)
    return spacing_of(None, spacing, pusch.group.extended_cp)


def _count(name: str, value: Any) -> int:
    return checks.static_int(name, checks.whole(value), 1, _MAX_COUNT)


def _check_points(snr_db: Any) -> np.ndarray:
    points = np.atleast_1d(checks.host_array("snr_db", snr_db, "iuf")).astype(float)
    if points.ndim > 1 or not points.size:
        raise ValueError(f"snr_db must be a list of at least one SNR, got shape {points.shape}")
    check_snr(points)
    return points


def _check_estimators(estimators: Any) -> dict[str, EstimatorChoice]:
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
    fitting = _DEFAULT_GAINS_PER_BATCH[device] // _gains_per_slot(pusch, num_antennas)
    return min(max(fitting, 1), _MAX_DEFAULT_BATCH[device])


def _gains_per_slot(pusch: Pusch, num_antennas: int) -> int:
    span = channel_span(pusch)
    return num_antennas * span.num_layers * data_mask(span).size
