"""Between each UE's symbols and the grid: layers, transform precoding and resource elements.

TS 38.211 §6.3.1.3, §6.3.1.4 and §6.3.1.6.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes, share_batch
from jaxphy.nr.detection.equalizer import Equalized
from jaxphy.nr.grid.group import UeGroup, check_group, layers_of_ues, one_for_each_ue, split_ues
from jaxphy.nr.grid.pilots import dmrs_grid
from jaxphy.nr.grid.resources import data_mask


def map_symbols(
    symbols: ArrayLike | Sequence[ArrayLike], group: UeGroup
) -> Complex64[Array, "... layer 14 subcarrier"]:
    """Return what each layer sends over the allocation: these data symbols, and the DM-RS.

    `symbols` has an array `[..., n]` for each UE, in the order of its code word; a lone UE's may
    come bare. With transform precoding each OFDM symbol's data goes through a unitary DFT.
    """
    check_group(group)
    per_layer, checked = int(data_mask(group).sum()), []
    each_ue = zip(one_for_each_ue("symbols", symbols, group), layers_of_ues(group), strict=True)
    for ue, (own, num_layers) in enumerate(each_ue):
        checked.append(checks.array("symbols", own).astype(np.complex64))
        if checked[-1].shape[-1:] != (num_layers * per_layer,):
            raise ValueError(
                f"the symbols of UE {ue} must be [..., {num_layers * per_layer}], to fill its "
                f"{num_layers} layers, got shape {checked[-1].shape}"
            )
    return _map_batch(checked, group)


def extract_symbols(equalized: Equalized, group: UeGroup) -> tuple[Equalized, ...]:
    """Undo `map_symbols` on the result of `equalize`: each UE's data, `[..., n]`.

    With transform precoding, each subcarrier is weighted by its SINR before the inverse DFT, so
    that a faded one does not swamp the others.
    """
    check_group(group)
    checks.instance("equalized", equalized, Equalized, "pass the result of nr.equalize")
    wanted = (group.num_layers, *data_mask(group).shape)
    shapes = (equalized.symbols.shape, equalized.noise_var.shape)
    if shapes[0][-3:] != wanted or shapes[0] != shapes[1]:
        raise ValueError(
            f"equalized must end in the group's [layer, symbol, subcarrier] = {wanted}, got shapes "
            f"{shapes[0]} and {shapes[1]}"
        )
    return _extract_batch(equalized, group)


@jax.jit
def _map_batch(symbols: list[Array], group: UeGroup) -> Array:
    named = {f"UE {ue}": (own, own.shape[:-1]) for ue, own in enumerate(symbols)}
    return map_batch_axes(_map, group=(group, group.batch_shape), **named)


def _map(group: UeGroup, *symbols: Array) -> Array:
    mask = data_mask(group)
    layers = jnp.concatenate([own.reshape(mask.sum(), -1).T for own in symbols])
    if group.dmrs.transform_precoding:
        layers = jnp.fft.fft(layers.reshape(-1, mask.shape[1]), norm="ortho").reshape(layers.shape)
    place = (np.cumsum(mask) - 1).astype(np.int32).reshape(mask.shape)
    return dmrs_grid(group) + jnp.where(mask[None], jnp.take(layers, place, 1, mode="clip"), 0)


@jax.jit
def _extract_batch(equalized: Equalized, group: UeGroup) -> tuple[Equalized, ...]:
    return share_batch(
        _extract, equalized=(equalized, equalized.symbols.shape[:-3]), group=(group, ())
    )


def _extract(equalized: Equalized, group: UeGroup) -> tuple[Equalized, ...]:
    mask = data_mask(group)
    places = np.flatnonzero(mask).astype(np.int32)
    if group.dmrs.transform_precoding:
        equalized = _despread(equalized)

    def of_each_ue(grid: Array) -> list[Array]:
        data = jnp.take(grid.reshape(*grid.shape[:-2], mask.size), places, axis=-1, mode="clip")
        parts = split_ues(data, group, axis=-2)
        return [x.mT.reshape(*x.shape[:-2], x.shape[-2] * len(places)) for x in parts]

    return tuple(map(Equalized, of_each_ue(equalized.symbols), of_each_ue(equalized.noise_var)))


def _despread(equalized: Equalized) -> Equalized:
    """The unbiased MMSE estimate of the symbols before the DFT."""
    weights = 1 / (1 + equalized.noise_var)
    weights /= weights.mean(axis=-1, keepdims=True)
    symbols = jnp.fft.ifft(equalized.symbols * weights.astype(jnp.complex64), norm="ortho")
    variance = jnp.mean(weights * equalized.noise_var, axis=-1, keepdims=True)
    return Equalized(symbols, jnp.broadcast_to(variance, symbols.shape))
