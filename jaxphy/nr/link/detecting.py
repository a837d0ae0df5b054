"""From slots that are ready for detection to their LLRs and equalised symbols."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Float32

from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation
from jaxphy.nr.coding.words import Transmission
from jaxphy.nr.detection.detector import Methods, detect, equalize_data
from jaxphy.nr.detection.equalizer import Equalized
from jaxphy.nr.detection.plugins import Arguments
from jaxphy.nr.detection.scene import Scene, reject_interference
from jaxphy.nr.detection.stages import collect, demap_slot
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.link.hearing import Heard
from jaxphy.nr.modulation.spreading import despread
from jaxphy.nr.slot.coded import Coded, code_schedule
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.form import Form
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import count, whole
from jaxphy.nr.tracking.channel import Channel
from jaxphy.nr.tracking.phase import measure_phase, turn_channel
from pallas_kernels.shared.resource_map import has


class Source(NamedTuple):
    """Where LLRs come from: a schedule, or one piece of a `Pusch`. All fill the same code words."""

    heard: Heard
    codewords: Codewords

    @property
    def slot(self) -> Slot:
        return Slot.of(self.heard.placed)


Sources = tuple[Source, ...]


class Detected(NamedTuple):
    """What functions of the user's gave. They may hold traced arrays, so they run only once."""

    llr: Float32[Array, "... coded_bit"]
    equalized: tuple[Equalized, ...] | None


# It may read only static fields, and without any argument `jit` would not know the mesh.
@functools.partial(jax.jit, static_argnames="piece", keep_unused=True)
def codewords_of(heard: Heard, sent: tuple[Transmission, ...], form: Form, piece: int) -> Codewords:
    def of_one(slot: Slot, _: Heard, sent: tuple[Transmission, ...]) -> Codewords:
        return Codewords.of_form(slot, form, piece, Transmission.stack(sent).rnti)

    return for_each_slot(of_one, heard, sent)


@functools.partial(jax.jit, static_argnames="by_detector")
def tables_of(heard: Heard, by_detector: bool) -> Coded:
    """Of schedules. A detector gets one PRB at a time, and so cannot serve a precoded group."""

    def of_one(slot: Slot, _: Heard) -> Coded:
        if by_detector:
            slot = slot.replace(valid=slot.valid & (slot.rows.transform_precoding == 0))
        return code_schedule(slot)

    return for_each_slot(of_one, heard)


@functools.partial(jax.jit, static_argnames="way")
def follow_phase(sources: Sources, way: Implementation) -> tuple[Channel, ...]:
    """Each one's channel, turned as the PT-RS of them all show."""

    def of_one(sources: Sources) -> tuple[Channel, ...]:
        each = [
            measure_phase(x.slot, _white_scene(x.heard), x.codewords, implementation=way)
            for x in sources
        ]
        sums = jax.tree.map(lambda *terms: functools.reduce(jnp.add, terms), *each)
        return tuple(turn_channel(x.slot, x.heard.channel, sums) for x in sources)

    return for_each_entry(of_one, sources)


@functools.partial(jax.jit, static_argnames=("methods", "dtype"))
def llr_of(sources: Sources, methods: Methods, dtype: DTypeLike) -> Float[Array, "... coded_bit"]:
    def of_one(sources: Sources) -> Any:
        slots, llr = [source.slot for source in sources], None
        # A DFT lies between equalising and demapping, so those cannot be fused.
        if slots[0].group and slots[0].may_precode:
            return _demap(slots, sources, _equalize_all(slots, sources, methods), methods, dtype)
        for slot, (heard, codewords) in zip(slots, sources, strict=True):
            llr = detect(slot, _scene(slot, heard, methods), codewords, methods, dtype, llr)
        return llr

    return for_each_entry(of_one, sources)


@functools.partial(jax.jit, static_argnames="methods")
def equalized_of(sources: Sources, methods: Methods) -> tuple[Equalized, ...]:
    """`[..., layer, 14, subcarrier]`, after any inverse DFT."""
    return for_each_entry(lambda own: _equalize_all([x.slot for x in own], own, methods), sources)


def detect_with_functions(sources: Sources, methods: Methods) -> Detected:
    equalizer, _, detector, _ = methods

    @jax.numpy_rank_promotion("allow")
    def of_one(sources: Sources) -> Detected:
        # The loops over parts could not differentiate what a function holds.
        slots = [source.slot.replace(part_prb=None) for source in sources]
        each = zip(slots, sources, strict=True)
        if detector:
            llr = jnp.zeros(sources[0].codewords.length, jnp.float32)
            for slot, (heard, codewords) in each:
                own = _arguments(slot, heard).detect(detector, codewords)
                llr = collect(whole(slot), codewords, own, llr)
            return Detected(llr, None)
        if callable(equalizer):
            data = _despread(
                slots, [_arguments(x, own.heard).equalize(equalizer) for x, own in each]
            )
        else:
            # The user's demapper may hold arrays, so it cannot be a static argument.
            data = _equalize_all(slots, sources, methods._replace(demapper="exact"))
        return Detected(_demap(slots, sources, data, methods, jnp.float32), data)

    return for_each_entry(of_one, sources)


def for_each_slot(function: Callable[..., Any], heard: Heard, *others: Any) -> Any:
    """`others` have the same batch axes."""
    batch = heard.batch_shape
    return map_batch_axes(
        lambda own, rest: function(Slot.of(own.placed), own, *rest),
        rx_grid=(heard, batch),
        others=(others, batch if jax.tree.leaves(others) else ()),
    )


def for_each_entry(function: Callable[..., Any], sources: Sources, *others: Any) -> Any:
    """Likewise for all the sources at once."""
    batch = sources[0].heard.batch_shape
    return map_batch_axes(lambda own: function(*own), rx_grid=((sources, *others), batch))


# Around a user's function these run outside `jit`, where their loops would compile on each call.
@functools.partial(jax.jit, static_argnames="methods")
def _equalize_all(slots: list[Slot], sources: Sources, methods: Methods) -> tuple[Equalized, ...]:
    each = zip(slots, sources, strict=True)
    return _despread(
        slots, [equalize_data(x, _scene(x, own.heard, methods), methods) for x, own in each]
    )


@jax.jit
def _arguments(slot: Slot, heard: Heard) -> Arguments:
    return Arguments.of(whole(slot), _white_scene(heard), heard.covariance(slot))


def _despread(slots: list[Slot], pieces: list[Equalized]) -> tuple[Equalized, ...]:
    """Two hops share one FFT: on a CPU, XLA can deadlock when it runs two side by side."""
    if not slots[0].may_precode:
        return tuple(pieces)
    joined = pieces[0]
    if len(pieces) > 1:
        is_first = has(slots[0].resources.symbols, count(SYMBOLS_PER_SLOT))[None, :, None] == 1
        joined = jax.tree.map(functools.partial(jnp.where, is_first), *pieces)
    return (Equalized(*despread(slots[0], joined.symbols, joined.noise_var)),) * len(pieces)


def _demap(
    slots: list[Slot],
    sources: Sources,
    data: tuple[Equalized, ...],
    methods: Methods,
    dtype: DTypeLike,
) -> Array:
    llr = jnp.zeros(sources[0].codewords.length, dtype)
    for slot, source, own in zip(slots, sources, data, strict=True):
        llr = demap_slot(slot, source.codewords, own, None, llr, demap=methods.demap)
    return llr


def _white_scene(heard: Heard) -> Scene:
    return Scene(heard.rx_grid, heard.channel, heard.noise_var, None)


def _scene(slot: Slot, heard: Heard, methods: Methods) -> Scene:
    if methods.equalizer != "irc":
        return _white_scene(heard)
    errors = heard.channel.errors
    rejection = reject_interference(slot, heard.covariance(slot), errors, heard.noise_var)
    return _white_scene(heard)._replace(rejection=rejection)
