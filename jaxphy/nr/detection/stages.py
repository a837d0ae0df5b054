"""From a grid and its channel to LLRs in XLA, which defines it: equalise, despread and demap."""

import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Float32

from jaxphy._core.batching import any_entry
from jaxphy._core.dispatch import Implementation
from jaxphy.nr.detection.equalizer import Equalized, solve_elements
from jaxphy.nr.detection.plugins import Demapper
from jaxphy.nr.detection.scene import Scene
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Groups, Part, fold_parts, map_parts, stage
from pallas_kernels.shared.transforms import varying_like


@stage
def equalize_slot(
    slot: Slot, scene: Scene, where: Groups, *, zero_forcing: bool, implementation: Implementation
) -> Equalized:
    """`[layer, 14, subcarrier]`. Elements without data are equalised as if they were zero."""

    def equalize(part: Part) -> Equalized:
        received = jnp.where(part.has_data, part.read(scene.rx_grid), 0)
        whitening = scene.rejection and jnp.moveaxis(part.cut(scene.rejection.whitening), -1, 0)
        noise = jnp.broadcast_to(scene.noise(part), received.shape[1:])
        h = scene.channel.on(part)
        return solve_elements(zero_forcing, implementation, received, h, noise, whitening)

    return map_parts(slot, equalize, where)


@stage
def demap_slot(
    slot: Slot,
    codewords: Codewords,
    data: Equalized,
    where: Groups,
    llr: Float[Array, " coded_bit"],
    *,
    demap: Demapper,
) -> Float[Array, " coded_bit"]:
    """Fill in the LLRs of those groups."""
    width = max(codewords.orders)

    def demap_part(part: Part, llr: Array) -> Array:
        symbols, noise_var = part.cut(data.symbols), part.cut(data.noise_var)
        orders = jnp.where(part.used, part.of_prbs(codewords.modulation_order).T, 0)
        is_own = [part.spread(codewords.modulation_order == order) for order in codewords.orders]

        def with_order(order: int, own: Array, values: Array) -> Array:
            bits = demap(symbols, noise_var, order).reshape(*symbols.shape, order)
            padded = jnp.pad(bits, [(0, 0)] * 3 + [(0, width - order)])
            return jnp.where(own[:, None, :, None], padded, values)

        values = varying_like(jnp.zeros((*symbols.shape, width), jnp.float32), (symbols, orders))
        for order, own in zip(codewords.orders, is_own, strict=True):
            add = functools.partial(with_order, order, own)
            if part.first is None:
                values = add(values)
            else:
                values = lax.cond(any_entry((orders == order).any()), add, lambda x: x, values)
        return collect(part, codewords, values, llr)

    return fold_parts(slot, demap_part, llr, where)


def collect(
    part: Part, codewords: Codewords, values: Float32[Array, "layer 14 subcarrier bit"], llr: Array
) -> Array:
    places = codewords.places(part, values.shape[-1])
    return llr.at[places].set(values.astype(llr.dtype), mode="drop", unique_indices=True)
