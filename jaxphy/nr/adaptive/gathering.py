"""From a slot's grid to one group's observation, with like noise at every antenna."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.dispatch import Implementation
from jaxphy._core.phasors import TINY, squared_magnitude
from jaxphy.nr.adaptive.levelling import left_by
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.preview import Preview
from jaxphy.nr.adaptive.products import inner_products
from jaxphy.nr.adaptive.seats import Seats, seating
from jaxphy.nr.adaptive.symbols import Symbols
from jaxphy.nr.adaptive.waves import tiles
from jaxphy.nr.coding.packed import take
from jaxphy.nr.slot.parts import Part, count
from jaxphy.nr.slot.pilots import pilots_of_part

_SPARE = 0.5  # the share of the pilots that the default estimator leaves to the noise, at least
_MISFIT = 1e-4  # of the power. Below it, what the default leaves need not be noise.
_DEEPEST_FADE = 30.0  # An antenna that is weaker than the mean by more has a lower gain.
_QUIETEST = 1e-12  # antenna, against the mean. One with less power is dead.
_NOISE_SAMPLES = 256  # subcarriers
_SOME_SHARED, _ALL_SHARED = 0.1, 0.3  # as the squared correlation of two antennas' noise


class Gathered(NamedTuple):
    observation: Observation  # of unit power
    level: Float32[Array, ""]  # the amplitude that was divided out
    default_noise: Float32[Array, ""]  # what the default estimator leaves of a pilot


def gather(implementation: Implementation, part: Part, row: Array, seen: Preview) -> Gathered:
    slot, comb = part.slot, part.slot.comb
    seats, symbols = Seats.of(slot, row), Symbols.of(slot, row)
    unlisted = jnp.where(take(seen.unlisted.power, row) > 0, part.cut(seen.unlisted.heard), 0)
    levelled = left_by(part, seen.levelled.rx_grid, seen.channel.h, unlisted)
    heard, residual = (x * seen.divisors(slot, row)[:, None, None] for x in levelled)
    # Without the barrier, each sum of these would be taken from the pilots again.
    power, noise = lax.optimization_barrier(
        [squared_magnitude(x).sum((1, 2)) for x in (heard, residual)]
    )
    num_prb = take(slot.rows.num_prb, row)
    layer, _ = seating(slot)
    sent = take(pilots_of_part(part), layer[..., None], symbols.places)
    sent = jnp.where(seats.taken[..., None, None, None], sent, 0)
    sent = jnp.where(symbols.exists[:, None, None], sent, 0).swapaxes(1, 2)

    num_groups = slot.group.dmrs.num_cdm_groups_without_data if slot.group else comb.num_cdm_groups
    pilots = comb.subcarriers(len(part.group)) + comb.group_spacing * np.arange(num_groups)[:, None]
    heard = take(heard, slice(None), symbols.places)[..., pilots.astype(np.int32)].swapaxes(0, 2)
    in_use = (seats.taken & (seats.cdm_group == count(num_groups)[:, None, None])).any((1, 2))
    heard = jnp.where((in_use[:, None] & symbols.exists)[..., None, None], heard, 0)

    def in_tiles(values: Array) -> Array:
        missing = comb.pilots_per_prb * math.prod(tiles(len(part.group))) - values.shape[-1]
        return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, missing)])[..., None, :]

    live = ~(power < _QUIETEST * power.mean())
    observation = Observation(
        implementation,
        comb,
        slot.max_prb if slot.group else 1,
        seats,
        symbols,
        in_tiles(sent.reshape(*sent.shape[:3], -1)),
        in_tiles(heard),
        jnp.ones_like(power),
        live,
        _whiteness(residual, num_prb),
        jnp.int32(0),
        jnp.maximum(num_prb, 1),
        None if slot.group else take(slot.rows.prg_size, row),
    )
    size = observation.num_values / observation.num_live
    noise, power = noise / size, power / size
    floor = _MISFIT * jnp.minimum(observation.live_mean(power), _DEEPEST_FADE * power)
    # The default suits the antennas' mean noise, and leaves some of a quiet one's channel too.
    least = jnp.minimum(noise, _roughness(observation)) + floor
    ratios = credible_ratios(_filled(least, live), _SPARE * size)
    power, noise = (observation.live_mean(x / ratios) for x in (power, noise))
    is_silent = power < TINY
    level = jnp.sqrt(jnp.where(is_silent, 1, power))
    heard = observation.heard * (live * lax.rsqrt(ratios) / level)[:, None, None]
    return Gathered(
        observation.replace(heard=heard, noise_ratios=ratios),
        jnp.where(is_silent, 0, level),
        lax.stop_gradient(noise / level**2),
    )


def _whiteness(residual: Complex64[Array, "antenna dmrs subcarrier"], num_prb: Array) -> Array:
    """It falls from 1 to 0 as an interferer from one direction comes to outweigh the noise."""
    if len(residual) == 1:
        return jnp.float32(1)
    # A step of 6n + 1 visits every comb.
    step = 1 + 6 * (2 * num_prb // _NOISE_SAMPLES)
    places = step * count(min(residual.shape[-1], _NOISE_SAMPLES))
    some = jnp.take(residual, places, axis=-1, mode="fill", fill_value=0).reshape(len(residual), -1)
    some *= lax.rsqrt(squared_magnitude(some).sum(axis=1, keepdims=True) + TINY**0.5)
    pairs = ~np.eye(len(some), dtype=bool)
    shared = squared_magnitude(inner_products(some, some)).mean(where=pairs)
    chance = 2 / jnp.maximum((some != 0).any(axis=0).sum(dtype=jnp.float32), 1)
    return jnp.clip((_ALL_SHARED + chance - shared) / (_ALL_SHARED - _SOME_SHARED), 0, 1)


def _filled(powers: Float32[Array, " antenna"], live: Bool[Array, " antenna"]) -> Array:
    """Dead antennas get the others' geometric mean, so that they show no contrast."""
    return jnp.where(live, powers, jnp.exp(jnp.log(jnp.maximum(powers, TINY)).mean(where=live)))


def _roughness(observation: Observation) -> Float32[Array, " antenna"]:
    """The noise, or more: a third difference between pairs of pilots leaves little of a channel."""
    room, num_pilots = observation.sent.shape[-1], observation.num_pilots.astype(jnp.int32)
    if room <= 6:
        return jnp.full(observation.num_antennas, jnp.inf, jnp.float32)
    firsts = (num_pilots // _NOISE_SAMPLES | 1) * count(min(room - 6, _NOISE_SAMPLES))
    places = firsts + np.arange(0, 8, 2, dtype=np.int32)[:, None]
    sent, heard = (take(x, ..., 0, places) for x in (observation.sent, observation.heard))
    pilots = observation.replace(sent=sent).despread(heard)
    third = jnp.sum(pilots * np.float32([-1, 3, -3, 1])[:, None], axis=-2, keepdims=True)
    is_sent = (sent[:, :, :, None, -1:] != 0) & (places[-1] < num_pilots)
    total = jnp.where(is_sent, squared_magnitude(third), 0).sum((0, 1, 2, 4, 5)) / 20
    size = is_sent.sum(dtype=jnp.float32)
    return jnp.where(size > 0, total / jnp.maximum(size, 1), jnp.inf)


def credible_ratios(powers: Float32[Array, "... antenna"], size: Array) -> Array:
    """Means of `size` values each, against their own mean, as far as chance cannot explain them."""
    ratios = powers / jnp.maximum(powers.mean(-1, keepdims=True), TINY**0.5)
    logs = jnp.log(jnp.maximum(ratios, _QUIETEST))
    logs -= logs.mean(-1, keepdims=True)
    others = max(powers.shape[-1] - 1, 1)
    chance = (1 + 4 * math.sqrt(2 / others)) * (1 + 1 / size) / size
    spread = jnp.sum(logs**2, axis=-1, keepdims=True) / others
    ratios = jnp.exp(logs * (1 - chance / jnp.maximum(spread, chance)))
    return ratios / ratios.mean(-1, keepdims=True)
