"""The last filter, over a whole allocation, with the statistics that were inferred."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.batching import scratch
from jaxphy._core.branches import choose, repeat, update_if
from jaxphy._core.numerics import own_numerics
from jaxphy.nr.adaptive.blocks import count_windows, window
from jaxphy.nr.adaptive.coupling import Coupling, extra_steps
from jaxphy.nr.adaptive.evidence import Known, weigh_evidence
from jaxphy.nr.adaptive.focusing import focus
from jaxphy.nr.adaptive.history import ArrayStatistics, remembered, shown_by
from jaxphy.nr.adaptive.inference import Inferred
from jaxphy.nr.adaptive.model import Model, Taps, Transfer, no_gains
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.synthesis import across_frequency, errors_across_frequency, residual_of
from jaxphy.nr.adaptive.wiener import Filter, noise_of_antennas, separate
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.slot.parts import count

_NUM_STEPS = 4  # of the joint filter, for entangled layers


class Filtered(NamedTuple):
    modes: Complex64[Array, "ue mode layer antenna block subcarrier"]
    errors: Float32[Array, "ue mode layer subcarrier"]  # in every block
    # The rest are means over the windows.
    noise_var: Float32[Array, " antenna"]
    error_left: Float32[Array, " ue"]  # the share, after the antennas were filtered jointly
    gains: Float32[Array, "ue antenna"]  # as in `Evidence`
    history: ArrayStatistics


def filter_blocks(
    whole: Observation,
    inferred: Inferred,
    known: Known,
) -> Filtered:
    ues, modes, layers, antennas, _ = whole.shape_of_modes
    width, zeros = SUBCARRIERS_PER_PRB * whole.room, functools.partial(jnp.zeros, dtype=jnp.float32)
    blank = Filtered(
        scratch(whole.heard, (*whole.shape_of_modes, width), jnp.complex64),
        zeros((ues, modes, layers, width)),
        zeros(antennas),
        zeros(ues),
        zeros((ues, antennas)),
        known.history,
    )
    most = int(count_windows(whole.room)) if whole.prg_size is None else whole.room
    return repeat(inferred.num_windows, most, _filter_window, blank, whole, inferred, known)


@own_numerics
def _filter_window(
    index: Array,
    old: Filtered,
    whole: Observation,
    inferred: Inferred,
    known: Known,
) -> Filtered:
    statistics, num_windows, *_ = inferred
    observation = window(whole, jnp.minimum(index, num_windows - 1), num_windows)
    model = Model(observation, statistics)
    lone = Filter.of(model)
    whitened = _solve(model, lone, inferred)
    error_left, gains = jnp.ones_like(old.error_left), jnp.ones_like(old.gains)
    history, shown = known.history, shown_by(observation, lone, whitened)
    if observation.num_antennas > 1:
        found = weigh_evidence(observation, lone, whitened, shown, known)
        whitened, error_left = focus(model, lone, whitened, found, history.covariance)
        history, gains = history.replace(weight=found.memory * history.weight), found.gains

    # Of an overlap, each window takes the half that is nearer to its middle.
    before = window(whole, index - 1, num_windows)
    first = SUBCARRIERS_PER_PRB // 2 * (before.first_prb + before.num_prb + observation.first_prb)
    wanted, width = index < num_windows, old.errors.shape[-1]
    first = jnp.where(wanted, (index > 0) * first, width)
    modes = across_frequency(model, whitened, old.modes, first)
    errors = jnp.where(count(width) >= first, errors_across_frequency(model, lone), old.errors)
    means = (
        noise_of_antennas(model, lone, residual_of(model, modes), error_left),
        error_left,
        gains,
        remembered(history, *shown),
    )
    share = wanted / (1 + index.astype(jnp.float32))
    return Filtered(modes, errors, *jax.tree.map(lambda x, y: y + share * (x - y), means, old[2:]))


def _solve(model: Model, lone: Filter, inferred: Inferred) -> Taps:
    observation, coupling = model.observation, Coupling.of(model)
    _, num_windows, guess, matched = inferred
    num_steps, is_joint = coupling.pick(0, 0, _NUM_STEPS) + extra_steps(model), coupling.leaks
    start = no_gains(observation, lone.freedom.shape[-1])
    if guess is not None:
        start = guess * (1 / model.scale)
    # From nothing, one more step is needed.
    if isinstance(is_joint, bool):
        return separate(model, lone, start, num_steps + (guess is None))[0]
    if matched is None:
        matched = Transfer.of(model)._replace(timing=model.timing_apart).match(observation.heard)
    else:
        is_joint |= num_windows > 1
        num_steps += (num_windows > 1).astype(jnp.int32)
    matched *= model.scale
    whitened = lone.apply(matched, None if guess is None else lone.apply(matched, start))
    start = choose(coupling.entangled & (guess is not None), start, whitened)
    operands = is_joint, coupling.entangled, model, lone, start, num_steps
    return update_if(is_joint, _or_jointly, whitened, *operands)


@own_numerics
def _or_jointly(
    apart: Taps,
    wanted: Array,
    entangled: Array,
    model: Model,
    lone: Filter,
    start: Taps,
    num_steps: Array,
) -> Taps:
    whitened, residual = separate(model, lone, start, num_steps)
    # Where layers only leak, the right length of a step is 1, and it need not be searched for.
    step = lone.times(model.scale * Transfer.of(model).match(residual) - whitened, lone.covariance)
    return jnp.where(wanted, whitened + jnp.where(entangled, 0, step), apart)
