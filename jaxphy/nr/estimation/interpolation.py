"""From estimates at the DM-RS positions to every symbol of the slot."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape, map_batch_axes
from jaxphy._core.phasors import phasor
from jaxphy.nr.estimation.filters import spacing_of
from jaxphy.nr.grid.group import UeGroup, check_group, layers_of_ues
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT, symbol_period


def interpolate_time(
    h: ArrayLike,
    group: UeGroup,
    *,
    frequency_offset: ArrayLike | None = None,
    subcarrier_spacing: ArrayLike | None = None,
) -> Complex64[Array, "... 14 subcarrier"]:
    """Spread `[..., position, subcarrier]` estimates over the 14 symbols, as cuPHY's model does.

    Each symbol lies on the line through the two nearest positions, also beyond the first and the
    last. A double symbol counts at its first symbol, and a lone position is held for the slot.

    A `frequency_offset` in Hz, one value or `[..., ue]`, is taken out first and put back after, so
    that the estimate turns with the signal. `h` then needs its axes of antennas and layers.
    """
    check_group(group)
    estimates = checks.array("h", h)
    expected = (len(group.dmrs.positions), SUBCARRIERS_PER_PRB * group.num_prb)
    if estimates.shape[-2:] != expected:
        raise ValueError(
            f"h must end in the group's [position, subcarrier] = {expected}, got shape "
            f"{estimates.shape}; pass the `h` of estimate_channel's result"
        )
    if frequency_offset is None:
        return _interpolate(estimates, group.dmrs.positions)

    rotation = check_rotation("frequency_offset", frequency_offset, group, subcarrier_spacing)
    return _interpolate_turning(check_estimate(estimates, group), group, rotation)


def check_rotation(name: str, frequency_offset: Any, group: UeGroup, spacing: Any) -> Any:
    """From Hz, one value or `[..., ue]`, to `[..., ue]` in turns per symbol."""
    offset, num_ues = checks.array(name, frequency_offset, "iuf"), len(layers_of_ues(group))
    if offset.shape[-1:] not in ((), (1,), (num_ues,)):
        raise ValueError(
            f"{name} must be one value, or end in an axis of the group's {num_ues} UEs, got shape "
            f"{offset.shape}"
        )
    spacing = spacing_of(None, spacing, group.extended_cp)
    batch = common_batch_shape(**{name: offset.shape[:-1]}, subcarrier_spacing=spacing.shape)
    offset, spacing = (
        jnp.broadcast_to(x, (*batch, num_ues))
        for x in (offset.astype(np.float32), spacing[..., None])
    )
    return offset * symbol_period(group.extended_cp) / spacing


def check_estimate(h: Any, group: UeGroup, num_antennas: int | None = None, name: str = "h") -> Any:
    """Return complex64 `[..., antenna, layer, position or 14, subcarrier]`.

    A time axis of 1 holds for the whole slot.
    """
    estimate = checks.array(name, h).astype(np.complex64)
    antennas, layers, times, width = ((0,) * 4 + estimate.shape)[-4:]
    num_positions, num_subcarriers = len(group.dmrs.positions), SUBCARRIERS_PER_PRB * group.num_prb
    if (antennas, layers, width) != (
        num_antennas or antennas or 1,
        group.num_layers,
        num_subcarriers,
    ) or times not in (1, num_positions, SYMBOLS_PER_SLOT):
        raise ValueError(
            f"{name} must be [..., antenna, layer, position or symbol, subcarrier] = [..., "
            f"{num_antennas or 'antenna'}, {group.num_layers}, {num_positions} or "
            f"{SYMBOLS_PER_SLOT}, {num_subcarriers}], got shape {estimate.shape}"
        )
    return estimate.repeat(SYMBOLS_PER_SLOT, axis=-2) if times == 1 < num_positions else estimate


def on_symbols(values: Array, symbols: Sequence[int], group: UeGroup) -> Array:
    """Pick DM-RS symbols from `[..., position or 14, subcarrier]`."""
    if values.shape[-2] != SYMBOLS_PER_SLOT:
        symbols = [group.dmrs.symbols.index(symbol) // group.dmrs.length for symbol in symbols]
    if list(symbols) == list(range(values.shape[-2])):
        return values
    return jnp.stack([values[..., symbol, :] for symbol in symbols], axis=-2)


@jax.jit
def _interpolate_turning(h: Array, group: UeGroup, rotation: Array) -> Array:
    """`rotation` is `[..., ue]`, in turns per symbol."""
    dmrs, layers = group.dmrs, np.array(layers_of_ues(group))
    # The estimate of a double symbol has the phase of its middle.
    middles = np.array(dmrs.positions, np.float32) + (dmrs.length - 1) / 2
    symbols = np.arange(SYMBOLS_PER_SLOT, dtype=np.float32)

    def interpolate(h: Array, rotation: Array) -> Array:
        turns = jnp.repeat(rotation, layers)[None, :, None, None]
        at_rest = _interpolate(h * phasor(-turns * middles[None, None, :, None]), dmrs.positions)
        return at_rest * phasor(turns * symbols[None, None, :, None])

    return map_batch_axes(
        interpolate, h=(h, h.shape[:-4]), frequency_offset=(rotation, rotation.shape[:-1])
    )


@functools.partial(jax.jit, static_argnames="positions")
def _interpolate(h: Array, positions: tuple[int, ...]) -> Array:
    h = h.astype(jnp.complex64)
    if len(positions) == 1:
        return jnp.repeat(h, SYMBOLS_PER_SLOT, axis=-2)

    edges = (0, *positions[1:-1], SYMBOLS_PER_SLOT)
    segments = []
    for index in range(len(positions) - 1):
        symbols = np.arange(edges[index], edges[index + 1])
        progress = (symbols - positions[index]) / (positions[index + 1] - positions[index])
        weight = lax.expand_dims(progress.astype(np.complex64), (*range(h.ndim - 2), h.ndim - 1))
        before, after = h[..., index, None, :], h[..., index + 1, None, :]
        segments.append((1 - weight) * before + weight * after)
    return jnp.concatenate(segments, axis=-2)
