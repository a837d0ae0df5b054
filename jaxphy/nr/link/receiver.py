"""The receiver: sound, estimate, measure, detect and decode, for one UE group or a schedule."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxphy._core import checks
from jaxphy._core.dispatch import Implementation
from jaxphy.nr.coding.decoding import check_effort
from jaxphy.nr.coding.mixed import decode_in_place, decode_tables
from jaxphy.nr.coding.pool import SoftPool
from jaxphy.nr.coding.transport import check_soft_buffer, decode_blocks
from jaxphy.nr.detection.detector import Methods, check_methods
from jaxphy.nr.detection.equalizer import EqualizerName
from jaxphy.nr.detection.plugins import Demapper, Detector, Equalizer
from jaxphy.nr.grid.group import one_for_each_ue
from jaxphy.nr.link.arguments import ScheduleArguments, check_detector, check_schedule_arguments
from jaxphy.nr.link.carriers import hear_schedule, pack
from jaxphy.nr.link.detecting import codewords_of, tables_of
from jaxphy.nr.link.estimators import AUTO, EstimatorChoice, is_named
from jaxphy.nr.link.hearing import Heard, Settings, settle, sound_slots
from jaxphy.nr.link.results import Evidence, Received, ReceivedSchedule, split_llr
from jaxphy.nr.link.state import check_settings, hear_group, sound_group
from jaxphy.nr.measurement.covariance import Shrinkage
from jaxphy.nr.modulation.qam import DemapperName
from jaxphy.nr.slot.pusch import Pusch, check_pusch, transmissions_of
from jaxphy.nr.slot.schedule import Schedule
from pallas_kernels.shared.ldpc.code import Effort


def receive(
    rx_grid: ArrayLike,
    pusch: Pusch,
    estimator: EstimatorChoice = "auto",
    *,
    equalizer: EqualizerName | Equalizer = "mmse",
    demapper: DemapperName | Demapper = "exact",
    detector: Detector | None = None,
    soft_buffer: ArrayLike | Sequence[ArrayLike | None] | None = None,
    num_iterations: int = 20,
    early_stop: bool = True,
    noise_var: ArrayLike | None = None,
    shrinkage: Shrinkage = "iterated",
    correct_frequency_offset: bool = True,
    expected_frequency_offset: ArrayLike | None = None,
    subcarrier_spacing: ArrayLike | None = None,
    grid_start_prb: ArrayLike = 0,
    implementation: Implementation = "auto",
) -> Received:
    """Turn one UE group's slot back into bits. Leading axes broadcast together.

    Args:
        rx_grid, grid_start_prb: As in `estimate_channel`.
        pusch: What was sent.
        estimator: "auto", "least_squares", "mmse", "adaptive", `Filters`, an `Estimator` or the
            channel itself; see `channel_state`.
        equalizer: "zf", "mmse", "irc" or an `Equalizer`.
        demapper: "exact", "maxlog" or a `Demapper`.
        detector: A `Detector`, in the place of those two.
        soft_buffer: That of an earlier result, with None for a UE that sends a new block.
        num_iterations, early_stop: As in `decode`.
        noise_var, shrinkage, correct_frequency_offset, expected_frequency_offset,
            subcarrier_spacing: As in `channel_state`.
        implementation: "xla", "pallas", or "auto" for the kernels wherever they can run.
    """
    check_pusch(pusch)
    methods = check_methods(equalizer, demapper, detector, implementation)
    settings = check_settings(correct_frequency_offset, shrinkage, implementation)
    effort = check_effort(num_iterations, early_stop)
    tuning = expected_frequency_offset, subcarrier_spacing

    sounded = sound_group(rx_grid, pusch.group, estimator, grid_start_prb, *tuning, settings)
    heard = hear_group(sounded, estimator, noise_var)
    return decode_group(heard, pusch, methods, effort, soft_buffer)


def decode_group(
    heard: Heard, pusch: Pusch, methods: Methods, effort: Effort, soft_buffer: Any = None
) -> Received:
    blocks, sent = pusch.blocks, transmissions_of(pusch, heard.batch_shape)
    given = [None] * len(blocks) if soft_buffer is None else soft_buffer
    earlier = tuple(
        map(check_soft_buffer, one_for_each_ue("soft_buffer", given, pusch.group), blocks)
    )
    evidence = Evidence.gather(heard, codewords_of(heard, blocks), methods)
    each_ue = zip(
        split_llr(evidence.llr(methods.narrow_type), blocks), blocks, sent, earlier, strict=True
    )
    decoded = [decode_blocks(*own, effort, methods.implementation) for own in each_ue]
    return Received(
        tuple(ue.bits for ue in decoded),
        jnp.stack(jnp.broadcast_arrays(*(ue.crc_ok for ue in decoded)), axis=-1),
        tuple(ue.code_block_ok for ue in decoded),
        tuple(ue.num_iterations for ue in decoded),
        evidence,
        sent,
        earlier,
        blocks,
    )


def receive_schedule(
    rx_grid: ArrayLike,
    schedule: Schedule,
    estimator: EstimatorChoice = "auto",
    *,
    equalizer: EqualizerName | Equalizer = "mmse",
    demapper: DemapperName | Demapper = "exact",
    detector: Detector | None = None,
    pool: SoftPool | None = None,
    donate: bool = False,
    num_iterations: int = 20,
    early_stop: bool = True,
    noise_var: ArrayLike | None = None,
    shrinkage: Shrinkage = "iterated",
    correct_frequency_offset: bool = True,
    expected_frequency_offset: ArrayLike | None = None,
    subcarrier_spacing: ArrayLike | None = None,
    grid_start_prb: ArrayLike = 0,
    implementation: Implementation = "auto",
) -> ReceivedSchedule:
    """`receive` every group of a schedule. A new schedule of the same capacities never recompiles.

    Leading axes broadcast together. Arguments that are not listed are those of `receive`.

    Args:
        rx_grid, grid_start_prb: As in `estimate_schedule`: `[..., cell, antenna, 14, subcarrier]`.
        schedule: The groups, with an MCS for each UE.
        estimator: "auto", "mmse", `Filters`, an `Estimator` of schedules, a finished estimate like
            that of `estimate_schedule`, or the true channel
            `[..., cell, antenna, layer, 14 or 1, subcarrier]`.
        pool, donate: The soft buffers of the UEs that name a `process`, as in `decode_table`.
        noise_var: One value or `[..., group]`, if you know it.
        expected_frequency_offset: One value or `[..., ue]`, in Hz.

    Raises:
        ValueError: An argument is wrong, or the schedule does not fit the grid or the pool. If it
            is traced, the result's `valid` is False for those UEs instead.
    """
    methods = check_methods(equalizer, demapper, detector, implementation)
    settings = check_settings(correct_frequency_offset, shrinkage, implementation)
    effort = check_effort(num_iterations, early_stop)
    tuning = noise_var, expected_frequency_offset, subcarrier_spacing
    arguments = check_schedule_arguments(
        rx_grid, schedule, estimator, pool, grid_start_prb, *tuning
    )
    if detector is not None:
        check_detector(schedule)
    in_place = checks.flag("donate", donate)
    compiled = _compiled_in_place if in_place else _compiled
    # A function of the user's may hold arrays, so it cannot be a static argument.
    other = None if is_named(estimator, AUTO) or arguments.true_h is not None else estimator
    run = compiled if methods.are_ours and other is None else _receive_schedule
    return run(arguments, pool, settings, methods, effort, in_place, other)


def _receive_schedule(
    given: ScheduleArguments,
    pool: SoftPool | None,
    settings: Settings,
    methods: Methods,
    effort: Effort,
    in_place: bool,
    estimator: EstimatorChoice | None,
) -> ReceivedSchedule:
    true_h = None if given.true_h is None else pack(given.placed, given.true_h, None, False)[0]
    sounded = sound_slots(given.rx_grid, given.placed, given.expected, true_h, settings)
    if estimator is None:
        heard = settle(sounded, given.spacing, given.noise_var)
    else:
        heard = hear_schedule(sounded, given.placed, estimator, given.spacing, given.noise_var)
    table, codewords = tables_of(heard, by_detector=methods.detector is not None)
    evidence = Evidence.gather(heard, codewords, methods)
    decoded = (decode_in_place if in_place else decode_tables)(
        evidence.llr(methods.narrow_type), table, pool, effort, methods.implementation
    )
    return ReceivedSchedule(
        **vars(decoded),
        first_code_block=table.first_code_block,
        first_coded_bit=table.first_coded_bit,
        _evidence=evidence,
    )


_compiled = jax.jit(_receive_schedule, static_argnums=(2, 3, 4, 5))
_compiled_in_place = jax.jit(_receive_schedule, static_argnums=(2, 3, 4, 5), donate_argnums=1)
