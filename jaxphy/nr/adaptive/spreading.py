"""Between each layer's modes in time and the pilots of the CDM groups that they add up to."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32, Int32

from jaxphy._core.dispatch import Implementation, dispatch
from jaxphy._core.numerics import own_numerics
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.coding.packed import take
from jaxphy.nr.slot.parts import count

Timing = Complex64[Array, "ue symbol mode #layer"]
Modes = Complex64[Array, "ue mode layer antenna block pilot"]
Received = Complex64[Array, "cdm_group symbol antenna block pilot"]


def to_modes(timing: Timing, values: Complex64[Array, "ue symbol layer ..."]) -> Array:
    """The adjoint of `from_modes`."""
    return from_modes(timing.conj().swapaxes(1, 2), values)


def from_modes(timing: Timing, values: Complex64[Array, "ue mode layer ..."]) -> Array:
    """`[ue, symbol, layer, ...]`."""
    # As plain sums these fuse into the one pass that uses them.
    weights = jnp.expand_dims(timing, tuple(range(4, values.ndim + 1)))
    terms = [weights[:, :, i] * values[:, None, i] for i in range(values.shape[1])]
    return sum(terms[1:], terms[0])


def row_numbers(shape: tuple[int, ...]) -> Int32[np.ndarray, "..."]:
    """Where each entry of these axes lies once they are flattened."""
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def each_symbol(observation: Observation) -> Timing:
    """The timing whose modes are the symbols themselves."""
    num_ues, num_symbols = observation.sent.shape[:2]
    return jnp.tile(jnp.eye(num_symbols, dtype=jnp.complex64)[..., None], (num_ues, 1, 1, 1))


def despread(
    observation: Observation, timing: Timing, received: Received, weights: Float32[Array, " pilot"]
) -> Modes:
    """The adjoint of `send`, with a weight on each pilot."""
    operands = observation.sent, _of_layers(observation, timing), observation.seats.cdm_group
    return _despread(observation.implementation, *operands, weights, received)


def send(observation: Observation, timing: Timing, modes: Modes) -> Received:
    """What would be received over a channel, without noise."""
    places = row_numbers(modes.shape[-2:])
    return send_from(observation, timing, modes, np.stack([places] * len(observation.heard)))


def send_from(
    observation: Observation,
    timing: Timing,
    modes: Complex64[Array, "ue mode layer antenna block _"],
    places: Int32[np.ndarray, "cdm_group block pilot"],
) -> Received:
    """`send`, for pilots that lie at these places among the blocks' values."""
    rows = row_numbers(modes.shape[:4])
    terms = modes.reshape(rows.size, -1)
    return send_rows(observation, timing, terms, rows.transpose(0, 2, 3, 1), places)


def send_rows(
    observation: Observation,
    timing: Timing,
    terms: Complex64[Array, "row _"],
    rows: Int32[np.ndarray, "ue layer antenna mode"],
    places: Int32[np.ndarray, "cdm_group block pilot"],
) -> Received:
    """`send_from`, for modes in any order."""
    groups = jnp.where(observation.seats.taken, observation.seats.cdm_group, -1)
    operands = observation.sent, _of_layers(observation, timing), groups, rows, places, terms
    return _send(observation.implementation, *operands)


def _of_layers(
    observation: Observation, timing: Timing
) -> Complex64[Array, "ue layer symbol mode"]:
    shape = *timing.shape[:3], observation.sent.shape[2]
    return jnp.moveaxis(jnp.broadcast_to(timing, shape), -1, 1)


@functools.partial(jax.jit, static_argnums=0)  # Like calls share a trace.
def _despread(implementation: Implementation, *operands: Array) -> Modes:
    return dispatch(implementation, *operands, xla=_despread_with_xla, kernel=_despread_with_kernel)


@functools.partial(jax.jit, static_argnums=0)
def _send(implementation: Implementation, *operands: Array | np.ndarray) -> Received:
    return dispatch(implementation, *operands, xla=_send_with_xla, kernel=_send_with_kernel)


@own_numerics
def _despread_with_xla(
    sent: Array, timing: Array, groups: Array, weights: Array, received: Received
) -> Modes:
    own = take(received * weights, groups).swapaxes(1, 2)
    return to_modes(jnp.moveaxis(timing, 1, -1), own * sent[:, :, :, None].conj())


@own_numerics
def _send_with_xla(
    sent: Array, timing: Array, groups: Array, rows: Array, places: Array, terms: Array
) -> Received:
    own = take(places, groups)[:, None, :, None]
    modes = take(terms, jnp.moveaxis(rows, -1, 1)[..., None, None], own)
    values = from_modes(jnp.moveaxis(timing, 1, -1), modes) * sent[:, :, :, None]
    is_member = groups == count(len(places))[:, None, None]
    return jnp.where(is_member[:, :, None, :, None, None, None], values, 0).sum((1, 3))


def _despread_with_kernel(*operands: Array) -> Modes:
    from pallas_kernels.taps import pilots

    return pilots.despread(*operands)


def _send_with_kernel(*operands: Array) -> Received:
    from pallas_kernels.taps import pilots

    return pilots.send(*operands)
