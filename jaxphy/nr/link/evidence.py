"""What a receiver keeps of a slot, and the large arrays that are computed from it on demand."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Float32

from jaxphy._core.struct import Struct, static
from jaxphy.nr.detection.detector import Methods
from jaxphy.nr.detection.equalizer import Equalized
from jaxphy.nr.link.detecting import (
    Detected,
    Sources,
    detect_with_functions,
    equalized_of,
    follow_phase,
    for_each_entry,
    for_each_slot,
    llr_of,
)
from jaxphy.nr.link.hearing import Heard
from jaxphy.nr.measurement.signal import Signal, pool_pieces
from jaxphy.nr.modulation.mapping import on_carriers
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.form import Form
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, stage, sum_parts, whole


class Evidence(Struct):
    """All that the LLRs follow from: the grid, and the channel at the DM-RS positions."""

    sources: Sources
    detected: Detected | None  # if there were functions of the user's
    methods: Methods | None = static()  # if there were none

    @classmethod
    def gather(cls, sources: Sources, methods: Methods) -> "Evidence":
        if sources[0].codewords.ptrs is not None:
            pairs = zip(sources, follow_phase(sources, methods.implementation), strict=True)
            sources = tuple(x._replace(heard=x.heard.replace(channel=h)) for x, h in pairs)
        if methods.are_ours:
            return cls(sources, None, methods)
        return cls(sources, detect_with_functions(sources, methods), None)

    @property
    def heard(self) -> tuple[Heard, ...]:
        return tuple(source.heard for source in self.sources)

    def llr(self, dtype: DTypeLike) -> Float[Array, "... coded_bit"]:
        """`dtype` is a wish, which a user's functions need not follow."""
        return self.detected.llr if self.detected else llr_of(self.sources, self.methods, dtype)

    @property
    def equalized(self) -> tuple[Equalized, ...]:
        if not self.detected:
            return equalized_of(self.sources, self.methods)
        if self.detected.equalized is None:
            raise ValueError("a detector gives only LLRs; for symbols, pass an equalizer instead")
        return self.detected.equalized


def pool_heard(heard: tuple[Heard, ...]) -> tuple[Signal, Float32[Array, "..."]]:
    """The signal and the noise of a `Pusch`, from those of its pieces."""
    if len(heard) == 1:
        return heard[0].signal, heard[0].noise_var[..., 0]
    return _pool_heard(heard)


@jax.jit
@jax.numpy_rank_promotion("allow")
def _pool_heard(heard: tuple[Heard, ...]) -> tuple[Signal, Array]:
    groups: list[Any] = [own.placed.source for own in heard]
    num_prb, num_positions = np.array([(x.num_prb, len(x.dmrs.positions)) for x in groups], "f4").T
    signal, noise_var = jax.tree.map(
        lambda *x: jnp.stack(x, axis=-1), *((own.signal, own.noise_var) for own in heard)
    )
    signal, noise_var = pool_pieces(
        signal, noise_var, num_prb, num_positions, lambda x: x.sum(axis=-1)
    )
    return signal, noise_var[..., 0]


@jax.jit
def estimate_of(heard: Heard) -> Array:
    @jax.numpy_rank_promotion("allow")
    def of_one(slot: Slot, heard: Heard) -> Array:
        h = heard.channel.on(whole(slot))
        return h if slot.group else on_carriers(slot, h)

    return for_each_slot(of_one, heard)


@jax.jit
def data_of_ues(
    sources: Sources, equalized: tuple[Equalized, ...], form: Form
) -> tuple[Equalized, ...]:
    """In the order of each code word."""

    @jax.numpy_rank_promotion("allow")
    def of_one(sources: Sources, equalized: tuple[Equalized, ...]) -> tuple[Equalized, ...]:
        words = [(x.slot, x.codewords.for_symbols(x.slot, form)) for x in sources]
        places = [own.places(whole(slot), 1)[..., 0] for slot, own in words]

        def of_each_ue(*grids: Array) -> list[Array]:
            joined = jnp.zeros(sum(form.num_symbols), grids[0].dtype)
            for own, grid in zip(places, grids, strict=True):
                joined = joined.at[own].set(grid, mode="drop")
            return jnp.split(joined, np.cumsum(form.num_symbols)[:-1].tolist())

        both = jax.tree.map(of_each_ue, *equalized)
        return tuple(map(Equalized, both.symbols, both.noise_var))

    return for_each_entry(of_one, sources, equalized)


@jax.jit
def data_on_carriers(sources: Sources, equalized: tuple[Equalized, ...]) -> Equalized:
    """Of a schedule."""

    @jax.numpy_rank_promotion("allow")
    def of_one(sources: Sources, equalized: tuple[Equalized, ...]) -> Equalized:
        slot = sources[0].slot
        is_data = sources[0].codewords.has_data(whole(slot))
        return jax.tree.map(lambda x: on_carriers(slot, jnp.where(is_data, x, 0)), equalized[0])

    return for_each_entry(of_one, sources, equalized)


@jax.jit
def mean_sinr_db(sources: Sources, equalized: tuple[Equalized, ...]) -> Float32[Array, "... ue"]:
    def of_one(sources: Sources, equalized: tuple[Equalized, ...]) -> Array:
        pairs = zip(sources, equalized, strict=True)
        sums = (_sum_sinr(x.slot, x.codewords, own.noise_var) for x, own in pairs)
        total, count = (functools.reduce(jnp.add, terms) for terms in zip(*sums, strict=True))
        return sources[0].slot.of_ues(10 * jnp.log10(total / count))

    return for_each_entry(of_one, sources, equalized)


@stage
def _sum_sinr(
    slot: Slot, codewords: Codewords, noise_var: Float32[Array, "layer 14 subcarrier"]
) -> list[Array]:
    def add_up(part: Part) -> tuple[Array, Array]:
        counted = codewords.has_data(part)
        sinr = jnp.where(counted, 1 / jnp.where(counted, part.cut(noise_var), 1), 0)
        return part.total(sinr.sum(axis=1)), part.total(counted.sum(axis=1, dtype=jnp.float32))

    return [slot.sum_over_pieces(slot.sum_over_ue(x)) for x in sum_parts(slot, add_up)]
