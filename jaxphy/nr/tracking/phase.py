"""Each UE's common phase on each symbol, from its PT-RS.

An oscillator's phase noise turns all subcarriers of a symbol alike. The DM-RS show that turn on
their own symbols only, so on the others it is measured, and the channel is turned by it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.dispatch import Implementation
from jaxphy._core.phasors import TINY, phasor, squared_magnitude, turns_of
from jaxphy.nr.detection.equalizer import solve_elements
from jaxphy.nr.detection.scene import Scene
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, by_prb, count, map_parts, stage, sum_parts
from jaxphy.nr.slot.pilots import ptrs_values
from jaxphy.nr.tracking.channel import Channel, cut_estimate
from pallas_kernels.shared.resource_map import has

_LEAST_VARIANCE = 1e-9  # of a symbol of unit energy


class PhaseSums(NamedTuple):
    """Over a UE's PT-RS, weighted by their SINRs. Those of several pieces add up."""

    match: Complex64[Array, "group layer 14"]  # between what was sent and what the equaliser gave
    weight: Float32[Array, "group layer 14"]


@stage
def measure_phase(
    slot: Slot, scene: Scene, codewords: Codewords, *, implementation: Implementation
) -> PhaseSums:
    """Each UE's PT-RS is equalised, as other UEs may send data on the same elements."""
    maps, amplitude, ue = codewords.maps, codewords.ptrs, slot.layers.ue
    assert maps
    assert amplitude is not None
    is_own = ue[..., None] == count(slot.limits.max_ues)  # [group, layer, ue]
    sends = is_own & (amplitude > 0)[..., None]
    subcarriers = jnp.where(sends, maps.ptrs_subcarrier[..., None], 0).max(axis=1)

    def add_up(part: Part) -> PhaseSums:
        def at_ptrs(values: Array) -> Array:
            """From `[..., subcarrier]` to `[..., prb, ue]`."""
            index = part.of_prbs(subcarriers)[(None,) * (values.ndim - 1)]
            return jnp.take_along_axis(by_prb(values), index, axis=-1, mode="clip")

        def only(chosen: Array, values: Array) -> Array:
            """For `[..., layer, 14, prb, ue]`."""
            return jnp.where(jnp.moveaxis(part.of_prbs(chosen), 0, 1)[:, None], values, 0)

        # The UE's other layers are silent there, so a lone UE leaves one layer to solve for.
        h = only(sends | ~is_own, _on_symbols(part, scene.channel, at_ptrs))
        h = h.sum(axis=1, keepdims=True) if slot.limits.max_ues == 1 else h
        arguments = at_ptrs(part.read(scene.rx_grid)), h, at_ptrs(scene.noise(part))
        received, h, noise = (x.reshape(*x.shape[:-2], -1) for x in arguments)
        equalized = solve_elements(False, implementation, received, h, noise, None)
        symbols, noise_var = (
            only(sends, x.reshape(*x.shape[:2], len(part.group), -1)).sum(axis=0)
            for x in (equalized.symbols, equalized.noise_var)
        )
        sent = only(sends, at_ptrs(ptrs_values(part, codewords))).sum(axis=0)
        sinr = 1 / jnp.maximum(noise_var, _LEAST_VARIANCE)
        terms = symbols * sent.conj() * sinr, squared_magnitude(sent) * sinr
        return PhaseSums(
            *(part.total(jnp.moveaxis(jnp.where(sent != 0, x, 0), -1, 0)) for x in terms)
        )

    sums = sum_parts(slot, add_up, (maps.ptrs_symbols != 0).any(axis=1))
    of_ues = map(slot.sum_over_pieces, sums)
    return PhaseSums(*(jnp.take_along_axis(x, ue[..., None], axis=1, mode="clip") for x in of_ues))


def _on_symbols(part: Part, channel: Channel, pick: Callable[[Array], Array]) -> Array:
    """`pick(channel.on(part))`, without interpolating the subcarriers that it drops."""
    h = pick(cut_estimate(part, channel.h))
    if channel.weights is None:
        return h
    weights = jnp.moveaxis(part.of_prbs(channel.weights), 0, -1)[..., None]
    return functools.reduce(
        jnp.add, (weights[:, :, i] * h[:, :, None, i] for i in range(h.shape[2]))
    )


@stage
def turn_channel(slot: Slot, channel: Channel, sums: PhaseSums) -> Channel:
    """To derivatives, the phases are constants."""
    turns = phasor(_fill_gaps(slot, *_trusted_turns(lax.stop_gradient(sums))))
    if channel.weights is not None:
        return channel._replace(weights=channel.weights * turns[..., None])
    return channel._replace(h=map_parts(slot, lambda x: x.cut(channel.h) * x.spread(turns)))


def _trusted_turns(sums: PhaseSums) -> tuple[Array, Array]:
    """The angles in turns, shrunk by as much as noise explains them, and where they are known."""
    is_known, angle = sums.weight > 0, 2 * np.pi * turns_of(sums.match)
    error = 0.5 / jnp.maximum(sums.weight, TINY)
    excess = jnp.sum(angle**2 - error, axis=-1, where=is_known, keepdims=True)
    spread = jnp.maximum(excess, 0) / jnp.maximum(is_known.sum(-1, jnp.float32, keepdims=True), 1)
    return jnp.where(is_known, angle * spread / (spread + error), 0) / (2 * np.pi), is_known


def _fill_gaps(slot: Slot, turns: Array, is_known: Array) -> Array:
    """Linearly, between the group's own symbols with PT-RS or DM-RS."""
    symbol, resources = count(SYMBOLS_PER_SLOT), slot.resources
    is_own, is_dmrs = (
        has(x[:, None, None], symbol) == 1 for x in (resources.symbols, resources.dmrs_symbols)
    )
    is_fixed = (is_known & is_own | is_dmrs)[..., None, :]
    before = jnp.where(is_fixed & (symbol <= symbol[:, None]), symbol, -1).max(axis=-1)
    after = jnp.where(is_fixed & (symbol >= symbol[:, None]), symbol, len(symbol)).min(axis=-1)
    before, after = (
        jnp.where(before < 0, after, before),
        jnp.where(after < len(symbol), after, before),
    )
    start, end = (jnp.take_along_axis(turns, x, axis=-1, mode="clip") for x in (before, after))
    change = end - start - jnp.rint(end - start)
    return start + change * ((symbol - before) / jnp.maximum(after - before, 1)).astype(jnp.float32)
