"""The demultiplexer, for a batch of slots."""

import functools

import jax
from jaxtyping import Array

from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation
from jaxphy.nr.coding.table import BlockTable, sent_in
from jaxphy.nr.coding.words import Transmission
from jaxphy.nr.control.multiplexing import Control, demultiplex, separate_data
from jaxphy.nr.control.placement import Placement
from jaxphy.nr.slot.form import Form


@functools.partial(jax.jit, static_argnums=(3, 4))
def demultiplex_pusch(
    llr: Array, sent: tuple[Transmission, ...], form: Form, false_alarm: float, way: Implementation
) -> tuple[Array, Control]:
    def of_one(llr: Array, sent: Transmission) -> tuple[Array, Control]:
        assert form.placement
        return demultiplex(llr, form.placement, sent, false_alarm, way)

    batch = llr.shape[:-1]
    return map_batch_axes(of_one, llr=(llr, batch), sent=(Transmission.stack(sent), batch))


@jax.jit
def separate_pusch(llr: Array, sent: tuple[Transmission, ...], form: Form) -> Array:
    def of_one(llr: Array, sent: Transmission) -> Array:
        assert form.placement
        return separate_data(llr, form.placement, sent)

    batch = llr.shape[:-1]
    return map_batch_axes(of_one, llr=(llr, batch), sent=(Transmission.stack(sent), batch))


@functools.partial(jax.jit, static_argnums=(3, 4))
def demultiplex_schedule(
    llr: Array, table: BlockTable, placement: Placement, false_alarm: float, way: Implementation
) -> tuple[Array, Control]:
    def of_one(own: tuple[Array, Placement, Transmission]) -> tuple[Array, Control]:
        return demultiplex(*own, false_alarm, way)

    return map_batch_axes(of_one, llr=((llr, placement, sent_in(table)), llr.shape[:-1]))
