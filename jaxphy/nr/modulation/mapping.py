"""Between each UE's symbols and the grid: layers, transform precoding and resource elements.

TS 38.211 §6.3.1.3, §6.3.1.4 and §6.3.1.6.
"""

from collections.abc import Callable, Sequence
from typing import overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes, share_batch
from jaxphy.nr.detection.equalizer import Equalized
from jaxphy.nr.grid.group import UeGroup, check_group, layers_of_ues, one_for_each_ue, split_ues
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.resources import data_mask
from jaxphy.nr.modulation.qam import modulate
from jaxphy.nr.modulation.spreading import despread, spread
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, fold_parts, map_parts, stage
from jaxphy.nr.slot.pilots import pilot_grid, ptrs_values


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


@overload
def extract_symbols(equalized: Equalized, group: UeGroup) -> tuple[Equalized, ...]: ...
@overload
def extract_symbols(equalized: ArrayLike, group: UeGroup) -> tuple[Array, ...]: ...
def extract_symbols(
    equalized: Equalized | ArrayLike, group: UeGroup
) -> tuple[Equalized, ...] | tuple[Array, ...]:
    """Undo `map_symbols` on `[..., layer, 14, subcarrier]`: each UE's data, `[..., n]`.

    It takes the result of `equalize`, or a plain array of symbols, and returns the same kind. With
    transform precoding, each subcarrier of an `Equalized` is weighted by its SINR before the
    inverse DFT, so that a faded one does not swamp the others.
    """
    check_group(group)
    is_plain = not isinstance(equalized, Equalized)
    if not isinstance(equalized, Equalized):
        symbols = checks.array("equalized", equalized).astype(np.complex64)
        equalized = Equalized(symbols, jnp.zeros(symbols.shape, jnp.float32))
    wanted = (group.num_layers, *data_mask(group).shape)
    shapes = (equalized.symbols.shape, equalized.noise_var.shape)
    if shapes[0][-3:] != wanted or shapes[0] != shapes[1]:
        raise ValueError(
            f"equalized must end in the group's [layer, symbol, subcarrier] = {wanted}, got shapes "
            f"{shapes[0]} and {shapes[1]}"
        )
    of_ues = _extract_batch(
        equalized, jax.tree.map(lambda x: x[(0,) * len(group.batch_shape)], group)
    )
    return tuple(ue.symbols for ue in of_ues) if is_plain else of_ues


@stage
def map_bits(slot: Slot, codewords: Codewords, coded: Array) -> Complex64[Array, "layer 14 _"]:
    """`modulate` and `map_symbols` for any slot."""

    def data_of(part: Part) -> Array:
        bits = jnp.take(coded, codewords.places(part, max(codewords.orders)), mode="clip")
        own, symbols = part.spread(codewords.modulation_order)[:, None], jnp.complex64(0)
        has_data = codewords.has_data(part)
        for order in codewords.orders:
            points = modulate(bits[..., :order].reshape(*bits.shape[:2], -1), order)
            symbols = jnp.where(has_data & (own == order), points, symbols)
        return symbols

    return _fill(slot, codewords, data_of)


@stage
def map_joined(slot: Slot, codewords: Codewords, symbols: Array) -> Complex64[Array, "layer 14 _"]:
    """`map_symbols` for the UEs' symbols end to end. `codewords` has a place for each."""

    def data_of(part: Part) -> Array:
        return jnp.take(symbols, codewords.places(part, 1)[..., 0], mode="fill", fill_value=0)

    return _fill(slot, codewords, data_of)


@stage
def on_carriers(slot: Slot, values: Array) -> Array:
    """From a schedule's `[..., 14, subcarrier]` to each cell's, on each group's own symbols."""
    placed = slot.placed
    shape = (placed.num_cells, *values.shape[:-1], SUBCARRIERS_PER_PRB * placed.num_grid_prb)
    return fold_parts(
        slot, lambda part, x: part.write(x, part.cut(values)), jnp.zeros(shape, values.dtype)
    )


@jax.jit
def _map_batch(symbols: list[Array], group: UeGroup) -> Array:
    def map_one(group: UeGroup, *of_ues: Array) -> Array:
        slot = Slot.of_allocation(group)
        codewords = Codewords.of_symbols(slot, [len(own) for own in of_ues])
        return map_joined(slot, codewords, jnp.concatenate(of_ues))

    named = {f"UE {ue}": (own, own.shape[:-1]) for ue, own in enumerate(symbols)}
    return map_batch_axes(map_one, group=(group, group.batch_shape), **named)


def _fill(slot: Slot, codewords: Codewords, data_of: Callable[[Part], Array]) -> Array:
    """All that a slot sends, from the data symbols of each part."""

    def add_pilots(part: Part, sent: Array) -> Array:
        ptrs = 0 if codewords.ptrs is None else ptrs_values(part, codewords)
        return part.paste(sent, part.cut(sent) + pilot_grid(part) + ptrs)

    return fold_parts(slot, add_pilots, spread(slot, map_parts(slot, data_of)))


@jax.jit
def _extract_batch(equalized: Equalized, group: UeGroup) -> tuple[Equalized, ...]:
    def undo_dft(own: Equalized, group: UeGroup) -> Equalized:
        return Equalized(*despread(Slot.of_allocation(group), own.symbols, own.noise_var))

    batch = equalized.symbols.shape[:-3]
    return _data_of_ues(
        map_batch_axes(undo_dft, equalized=(equalized, batch), group=(group, ())), group
    )


def _data_of_ues(equalized: Equalized, group: UeGroup) -> tuple[Equalized, ...]:
    """`extract_symbols` after the inverse DFT."""
    mask = data_mask(group)
    places = np.flatnonzero(mask).astype(np.int32)

    def of_each_ue(grid: Array) -> list[Array]:
        data = jnp.take(grid.reshape(*grid.shape[:-2], mask.size), places, axis=-1, mode="clip")
        parts = split_ues(data, group, axis=-2)
        return [x.mT.reshape(*x.shape[:-2], x.shape[-2] * len(places)) for x in parts]

    def gather(own: Equalized) -> tuple[Equalized, ...]:
        return tuple(map(Equalized, of_each_ue(own.symbols), of_each_ue(own.noise_var)))

    return share_batch(gather, equalized=(equalized, equalized.symbols.shape[:-3]))
