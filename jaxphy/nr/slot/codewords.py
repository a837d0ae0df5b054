"""Where the bits of each layer's symbols lie among a slot's coded bits."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Int32

from jaxphy._core.struct import Struct, static
from jaxphy.nr.grid.codebook import coherent_layers
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.grid.resources import count_ones
from jaxphy.nr.slot.blocks import map_words, ptrs_ports
from jaxphy.nr.slot.form import Form
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, count, widen
from pallas_kernels.shared.resource_map import WordMap
from pallas_kernels.shared.schedule_table import Columns


class Codewords(Struct):
    """The UEs' code words lie end to end."""

    modulation_order: Int32[Array, "group layer"]  # 0 for a layer that sends nothing
    first_bit: Int32[Array, "group layer"]  # of its first symbol
    step: Int32[Array, "group layer"]  # from one symbol to the next
    orders: tuple[int, ...] = static()  # those that may occur
    length: int = static()
    maps: WordMap | None = None  # `[group, layer]`; None if each word just fills its group
    ptrs: Float32[Array, "group layer"] | None = None  # the amplitude that a layer sends

    @classmethod
    def of_form(cls, slot: Slot, form: Form, piece: int, rnti: Int32[Array, " ue"]) -> Self:
        rows = form.rows._replace(
            ports=jnp.broadcast_to(slot.rows.ports, form.rows.ports.shape),
            rnti=jnp.broadcast_to(rnti, form.rows.rnti.shape),
        )
        own = cls._of_constants(slot, form.orders, form.lengths)
        return own.with_maps(slot, rows, slice(piece, piece + 1))

    @classmethod
    def of_symbols(cls, slot: Slot, lengths: Sequence[int]) -> Self:
        """With a place for each symbol, and not for each bit."""
        return cls._of_constants(slot, [1] * len(lengths), lengths)

    @classmethod
    def of_ues(
        cls,
        slot: Slot,
        order: Array | np.ndarray,
        first: Array | np.ndarray,
        orders: tuple[int, ...],
        length: int,
    ) -> Self:
        layers = slot.layers
        own = jnp.where(layers.in_use, slot.to_layers(order), 0)
        first_bit = slot.to_layers(first) + own * layers.place_in_ue
        return cls(own, first_bit, own * layers.num_in_ue, orders, length)

    @classmethod
    def _of_constants(cls, slot: Slot, orders: Sequence[int], lengths: Sequence[int]) -> Self:
        ends, distinct = np.cumsum([0, *lengths], dtype=np.int32), tuple(sorted(set(orders)))
        return cls.of_ues(slot, np.array(orders, np.int32), ends[:-1], distinct, int(ends[-1]))

    def with_maps(self, slot: Slot, rows: Columns, own: slice) -> Self:
        """If the rows may have pieces or PT-RS. `own` picks the slot's groups from them."""
        if rows.continues is None and rows.ptrs_time_density is None:
            return self

        def of_layers(values: Array) -> Array:
            values = jnp.broadcast_to(values, rows.layers_per_ue.shape)[own]
            return jnp.take_along_axis(values, slot.layers.ue, axis=1, mode="clip")

        sends = self.modulation_order > 0
        maps = map_words(jnp, rows, slot.limits.config_type)[0]
        mapped = self.replace(maps=jax.tree.map(lambda x: jnp.where(sends, of_layers(x), 0), maps))
        if rows.ptrs_time_density is None:
            return mapped
        power = jnp.where(rows.ptrs_boost == 1, rows.layers_per_ue, coherent_layers(jnp, rows))
        is_tied = sends & (slot.rows.ports == of_layers(ptrs_ports(jnp, rows)))
        return mapped.replace(
            ptrs=jnp.sqrt(jnp.where(is_tied, of_layers(power), 0).astype(jnp.float32))
        )

    def for_symbols(self, slot: Slot, form: Form) -> Self:
        """From the result of `of_form` to that of `of_symbols`."""
        return self.of_symbols(slot, form.num_symbols).replace(maps=self.maps, ptrs=self.ptrs)

    def is_ptrs(self, part: Part) -> Bool[Array, "layer 14 subcarrier"]:
        """The elements that a layer's UE keeps for it."""
        return self._maps_on(part).is_ptrs(*_coordinates(part))

    def has_data(self, part: Part) -> Bool[Array, "layer 14 subcarrier"]:
        own = part.has_data & (part.spread(self.modulation_order)[:, None] > 0)
        return own if self.ptrs is None else own & ~self.is_ptrs(part)

    def places(self, part: Part, width: int) -> Int32[Array, "layer 14 subcarrier bit"]:
        """Of the first `width` bits of each element. Those that are not sent lie past the end."""
        resources, bit = self._maps_on(part) if self.maps else part.resources, count(width)
        index = resources.data_index(count_ones, *_coordinates(part))
        order, first, step = (
            part.spread(x)[:, None] for x in (self.modulation_order, self.first_bit, self.step)
        )
        is_sent = self.has_data(part)[..., None] & (bit < order[..., None])
        return jnp.where(is_sent, (first + step * index)[..., None] + bit, self.length)

    def _maps_on(self, part: Part) -> WordMap:
        return jax.tree.map(lambda x: part.spread(x)[:, None], self.maps)


def _coordinates(part: Part) -> tuple[Array, Array, Array]:
    """Each element's symbol, PRB and subcarrier."""
    return count(SYMBOLS_PER_SLOT)[:, None], widen(part.offset), part.subcarrier
