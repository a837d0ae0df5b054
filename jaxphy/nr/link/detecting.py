"""From slots that are ready for detection to their LLRs and equalised symbols."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Float32

from jaxphy._core.batching import map_batch_axes
from jaxphy.nr.coding.block import TransportBlock
from jaxphy.nr.coding.table import BlockTable
from jaxphy.nr.detection.detector import Methods, detect, equalize_data
from jaxphy.nr.detection.equalizer import Equalized
from jaxphy.nr.detection.plugins import Arguments
from jaxphy.nr.detection.scene import Scene, reject_interference
from jaxphy.nr.detection.stages import collect, demap_slot
from jaxphy.nr.link.hearing import Heard
from jaxphy.nr.modulation.spreading import despread
from jaxphy.nr.slot.codewords import Codewords, block_table
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import whole


class Detected(NamedTuple):
    """What functions of the user's gave. They may hold traced arrays, so they run only once."""

    llr: Float32[Array, "... coded_bit"]
    equalized: Equalized | None


# It reads only static fields, and without any argument `jit` would not know the mesh.
@functools.partial(jax.jit, static_argnames="blocks", keep_unused=True)
def codewords_of(heard: Heard, blocks: tuple[TransportBlock, ...]) -> Codewords:
    return for_each_slot(lambda slot, _: Codewords.of_blocks(slot, blocks), heard)


@functools.partial(jax.jit, static_argnames="by_detector")
def tables_of(heard: Heard, by_detector: bool) -> tuple[BlockTable, Codewords]:
    """Of schedules. A detector gets one PRB at a time, and so cannot serve a precoded group."""

    def of_one(slot: Slot, _: Heard) -> tuple[BlockTable, Codewords]:
        if by_detector:
            slot = slot.replace(valid=slot.valid & (slot.rows.transform_precoding == 0))
        table = block_table(slot)
        return table, Codewords.of_table(slot, table)

    return for_each_slot(of_one, heard)


@functools.partial(jax.jit, static_argnames=("methods", "dtype"))
def llr_of(
    heard: Heard, codewords: Codewords, methods: Methods, dtype: DTypeLike
) -> Float[Array, "... coded_bit"]:
    def of_one(slot: Slot, heard: Heard, codewords: Codewords) -> Array:
        return detect(slot, _scene(slot, heard, methods), codewords, methods, dtype)

    return for_each_slot(of_one, heard, codewords)


@functools.partial(jax.jit, static_argnames="methods")
def equalized_of(heard: Heard, methods: Methods) -> Equalized:
    """`[..., layer, 14, subcarrier]`, after any inverse DFT."""
    return for_each_slot(functools.partial(_equalize, methods=methods), heard)


def detect_with_functions(heard: Heard, codewords: Codewords, methods: Methods) -> Detected:
    equalizer, _, detector, _ = methods

    @jax.numpy_rank_promotion("allow")
    def of_one(slot: Slot, heard: Heard, codewords: Codewords) -> Detected:
        # The loops over parts could not differentiate what a function holds.
        slot = slot.replace(part_prb=None)
        blank = jnp.zeros(codewords.length, jnp.float32)
        if detector:
            llr = _arguments(slot, heard).detect(detector, codewords)
            return Detected(collect(whole(slot), codewords, llr, blank), None)
        if callable(equalizer):
            found = _arguments(slot, heard).equalize(equalizer)
            data = Equalized(*despread(slot, found.symbols, found.noise_var))
        else:
            # The user's demapper may hold arrays, so it cannot be a static argument.
            data = _equalize(slot, heard, methods._replace(demapper="exact"))
        return Detected(demap_slot(slot, codewords, data, None, blank, demap=methods.demap), data)

    return for_each_slot(of_one, heard, codewords)


def for_each_slot(function: Callable[..., Any], heard: Heard, *others: Any) -> Any:
    """`others` have the same batch axes."""
    batch = heard.batch_shape
    return map_batch_axes(
        lambda own, rest: function(Slot.of(own.placed), own, *rest),
        rx_grid=(heard, batch),
        others=(others, batch if jax.tree.leaves(others) else ()),
    )


# Around a user's function these run outside `jit`, where their loops would compile on each call.
@functools.partial(jax.jit, static_argnames="methods")
def _equalize(slot: Slot, heard: Heard, methods: Methods) -> Equalized:
    return equalize_data(slot, _scene(slot, heard, methods), methods)


@jax.jit
def _arguments(slot: Slot, heard: Heard) -> Arguments:
    scene = Scene(heard.rx_grid, heard.channel, heard.noise_var, None)
    return Arguments.of(whole(slot), scene, heard.covariance(slot))


def _scene(slot: Slot, heard: Heard, methods: Methods) -> Scene:
    rejection = None
    if methods.equalizer == "irc":
        errors = heard.channel.errors
        rejection = reject_interference(slot, heard.covariance(slot), errors, heard.noise_var)
    return Scene(heard.rx_grid, heard.channel, heard.noise_var, rejection)
