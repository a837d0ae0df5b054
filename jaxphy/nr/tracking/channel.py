"""A slot's channel as the receiver keeps it: at a few times, with weights for the rest."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Complex64, Float32, Int32

from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, map_parts, stage, widen
from jaxphy.nr.slot.pilots import pick_symbols


class Errors(NamedTuple):
    """The expected squared error on an element: `spread * passed_on + missed`."""

    spread: Float32[Array, "layer _ subcarrier"]  # on 1 or 14 symbols
    mean_spread: Float32[Array, "group layer _"]  # over each allocation
    passed_on: Float32[Array, "group layer 14"]
    missed: Float32[Array, "group layer 14"]  # the motion that the positions cannot show

    @property
    def mean(self) -> Float32[Array, "group layer 14"]:
        return self.mean_spread * self.passed_on + self.missed

    def on(self, part: Part) -> Float32[Array, "layer 14 subcarrier"]:
        errors = part.cut(self.spread) * part.spread(self.passed_on)
        return jnp.where(_in_use(part)[:, None], errors + part.spread(self.missed), 0)


class Channel(NamedTuple):
    """Entries for a PRB, layer or position that is not in use are arbitrary."""

    h: Complex64[Array, "antenna layer position subcarrier"]  # or on 14 symbols, without weights
    weights: Complex64[Array, "group layer 14 position"] | None
    errors: Errors

    def on(
        self, part: Part, symbols: Int32[Array, "group _"] | None = None
    ) -> Complex64[Array, "antenna layer symbol subcarrier"]:
        """On all symbols, or on some of each group."""
        h, weights = cut_estimate(part, self.h), self.weights
        if weights is None:
            return h if symbols is None else pick_symbols(part, h, symbols)
        if symbols is not None:
            weights = jnp.take_along_axis(weights, symbols[:, None, :, None], axis=2, mode="clip")
        weights = part.spread(weights)
        # As plain sums these fuse into the one pass that uses them.
        terms = [weights[:, :, i] * h[:, :, None, i] for i in range(h.shape[2])]
        return sum(terms[1:], terms[0])


def no_errors(slot: Slot) -> Errors:
    shape = slot.rows.ports.shape
    spread = jnp.zeros((shape[1], 1, SUBCARRIERS_PER_PRB * slot.max_prb), jnp.float32)
    zeros = jnp.zeros((*shape, SYMBOLS_PER_SLOT), jnp.float32)
    return Errors(spread, zeros[..., :1], zeros + 1, zeros)


def cut_estimate(part: Part, h: Array) -> Array:
    """A part's share of `Channel.h`, with zeros for what is not in use."""
    if part.slot.group and part.first is None:
        return h
    wanted = _in_use(part)[:, None]
    if h.shape[2] != SYMBOLS_PER_SLOT:
        wanted &= part.spread(part.slot.has_position)
    return jnp.where(wanted, part.cut(h), 0)


@stage
def at_positions(slot: Slot, h: Array) -> Complex64[Array, "antenna layer position subcarrier"]:
    if h.shape[2] != SYMBOLS_PER_SLOT:
        return h
    return map_parts(slot, lambda part: pick_symbols(part, part.cut(h), slot.rows.dmrs_positions))


def _in_use(part: Part) -> Array:
    return part.spread(part.slot.layers.in_use) & widen(part.used)
