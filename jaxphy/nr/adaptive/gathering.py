"""From a slot's grid to one group's observation, with like noise at every antenna."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32, Int32

from jaxphy._core.branches import update_if
from jaxphy._core.dispatch import Implementation
from jaxphy._core.numerics import own_numerics
from jaxphy._core.phasors import TINY, squared_magnitude
from jaxphy.nr.adaptive.observation import NARROW_PRB, Observation
from jaxphy.nr.adaptive.preview import Preview
from jaxphy.nr.adaptive.products import inner_products
from jaxphy.nr.adaptive.seats import Seats, seating
from jaxphy.nr.adaptive.spreading import Received, despread, each_symbol, row_numbers, send_rows
from jaxphy.nr.adaptive.symbols import Symbols
from jaxphy.nr.adaptive.waves import tiles
from jaxphy.nr.coding.packed import take
from jaxphy.nr.grid.dmrs import Comb
from jaxphy.nr.slot.parts import Part, count
from jaxphy.nr.slot.pilots import pick_symbols, pilots_of_part
from jaxphy.nr.tracking.channel import cut_estimate
from pallas_kernels.shared.sizes import ceil_div

_SPARE = 0.5  # the share of the pilots that the default estimator leaves to the noise, at least
_MISFIT = 1e-4  # of the power. Below it, what the default leaves need not be noise.
_DEEPEST_FADE = 30.0  # An antenna that is weaker than the mean by more has a lower gain.
_QUIETEST = 1e-12  # antenna, against the mean. One with less power is dead.
_NOISE_SAMPLES = 256  # pilots
_RUN = 4  # of them together, which a GPU reads at once
_SOME_SHARED, _ALL_SHARED = 0.1, 0.3  # as the squared correlation of two antennas' noise


class Gathered(NamedTuple):
    observation: Observation  # of unit power
    level: Float32[Array, ""]  # the amplitude that was divided out
    default_noise: Float32[Array, ""]  # what the default estimator leaves of a pilot


def gather(implementation: Implementation, part: Part, row: Array, seen: Preview) -> Gathered:
    observation = _observe(implementation, part, row, seen)
    residual = observation.heard - _by_default(observation, part, row, seen)
    divisors = seen.divisors(part.slot, row)
    # Without the barrier, each sum of these would be taken from the pilots again.
    power, noise = lax.optimization_barrier(
        [
            squared_magnitude(x).sum((0, 1, 3, 4)) * divisors**2
            for x in (observation.heard, residual)
        ]
    )
    live = ~(power < _QUIETEST * power.mean())
    observation = observation.with_live(live).replace(whiteness=_whiteness(observation, residual))
    size = observation.num_values / observation.num_live
    noise, power = noise / size, power / size
    floor = _MISFIT * jnp.minimum(observation.live_mean(power), _DEEPEST_FADE * power)
    # The default suits the antennas' mean noise, and leaves some of a quiet one's channel too.
    least = jnp.minimum(noise, _roughness(observation) * divisors**2) + floor
    ratios = credible_ratios(_filled(least, live), _SPARE * size)
    power, noise = lax.optimization_barrier(
        [observation.live_mean(x / ratios) for x in (power, noise)]
    )
    is_silent = power < TINY
    level = jnp.sqrt(jnp.where(is_silent, 1, power))
    heard = observation.heard * (live * divisors * lax.rsqrt(ratios) / level)[:, None, None]
    noise = lax.stop_gradient(noise / level**2)
    least_noise = jnp.where(take(seen.unlisted.power, row) > 0, noise, 0)
    return Gathered(
        observation.replace(heard=heard, noise_ratios=ratios, least_noise=least_noise),
        jnp.where(is_silent, 0, level),
        noise,
    )


def _observe(implementation: Implementation, part: Part, row: Array, seen: Preview) -> Observation:
    """Of the levelled grid, without the ports that are not listed."""
    slot, comb, num_prb = part.slot, part.slot.comb, take(part.slot.rows.num_prb, row)
    seats, symbols = Seats.of(slot, row), Symbols.of(slot, row)
    sent = take(pilots_of_part(part), seating(slot)[0][..., None], symbols.places)
    sent = jnp.where(seats.taken[..., None, None, None], sent, 0)
    sent = jnp.where(symbols.exists[:, None, None], sent, 0).swapaxes(1, 2)

    num_groups = slot.group.dmrs.num_cdm_groups_without_data if slot.group else comb.num_cdm_groups
    in_use = (seats.taken & (seats.cdm_group == count(num_groups)[:, None, None])).any((1, 2))
    in_group = count(comb.pilots_per_prb * len(part.group)) < comb.pilots_per_prb * num_prb
    is_sent = (in_use[:, None] & symbols.exists)[..., None, None] & in_group
    sent = jnp.where(in_group, sent.reshape(*sent.shape[:3], -1), 0)
    on_grid = pick_symbols(part, part.read(seen.levelled.rx_grid), slot.dmrs_symbols[0])
    heard = _at_pilots(comb, on_grid, symbols.places, is_sent)

    @own_numerics
    def without(heard: Array, unlisted: Array, places: Array, is_there: Array) -> Array:
        return heard - _at_pilots(comb, unlisted, places, is_there)

    has_unlisted = take(seen.unlisted.power, row) > 0
    unlisted = part.cut(seen.unlisted.heard), symbols.places, is_sent & has_unlisted
    heard = update_if(has_unlisted, without, heard, *unlisted)

    return Observation(
        implementation,
        comb,
        slot.max_prb if slot.group else 1,
        seats,
        symbols,
        _in_tiles(comb, sent),
        heard,
        noise_ratios=jnp.ones(heard.shape[2], jnp.float32),
        live=jnp.ones(heard.shape[2], bool),
        num_live=jnp.float32(heard.shape[2]),
        whiteness=jnp.float32(1),
        least_noise=jnp.float32(0),
        first_prb=jnp.int32(0),
        num_prb=jnp.maximum(num_prb, 1),
        prg_size=None if slot.group else take(slot.rows.prg_size, row),
    )


def _at_pilots(
    comb: Comb,
    values: Complex64[Array, "antenna dmrs subcarrier"],
    places: Int32[Array, " symbol"],
    wanted: Bool[Array, "cdm_group symbol 1 pilot"],
) -> Received:
    # Groups take turns by the pilot in type 1, and by the pair in type 2.
    shape = len(values), len(places), -1, comb.num_cdm_groups, comb.group_spacing
    by_group = take(values, slice(None), places).reshape(shape).transpose(3, 1, 0, 2, 4)
    by_group = by_group.reshape(*by_group.shape[:3], -1)[: len(wanted)]
    return _in_tiles(comb, jnp.where(wanted, by_group, 0))


def _in_tiles(comb: Comb, values: Complex64[Array, "... pilot"]) -> Complex64[Array, "... 1 pilot"]:
    room = math.prod(tiles(values.shape[-1] // comb.pilots_per_prb))
    missing = comb.pilots_per_prb * room - values.shape[-1]
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, missing)])[..., None, :]


def _by_default(observation: Observation, part: Part, row: Array, seen: Preview) -> Received:
    """The pilots as the default estimator expects them. Its modes are the positions."""
    slot, h, symbols = part.slot, cut_estimate(part, seen.channel.h), observation.symbols
    boost = jnp.sqrt(take(slot.rows.num_cdm_groups_without_data, row).astype(jnp.float32))
    is_own = (symbols.places // slot.limits.max_dmrs_length)[:, None] == count(h.shape[2])
    timing = jnp.tile(
        (boost * is_own).astype(jnp.complex64)[..., None], (len(observation.sent), 1, 1, 1)
    )
    rows = row_numbers(h.shape[:3])[:, seating(slot)[0]].transpose(1, 2, 0, 3)
    places = np.minimum(observation.places, h.shape[-1] - 1)  # Nothing is sent on the padding.
    return send_rows(observation, timing, h.reshape(-1, h.shape[-1]), rows, places)


def _whiteness(observation: Observation, residual: Received) -> Float32[Array, ""]:
    """It falls from 1 to 0 as an interferer from one direction comes to outweigh the noise."""
    if observation.num_antennas == 1:
        return jnp.float32(1)
    num_runs = ceil_div(min(residual.shape[-1], _NOISE_SAMPLES // len(residual)), _RUN)
    step = jnp.maximum(observation.num_pilots.astype(jnp.int32) // num_runs, _RUN)
    places = (step * count(num_runs)[:, None] + count(_RUN)).ravel()
    some = jnp.take(residual, places, axis=-1, mode="fill", fill_value=0)
    some = jnp.moveaxis(some, 2, 0).reshape(observation.num_antennas, -1)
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
    if observation.sent.shape[-1] <= 6:
        return jnp.full(observation.num_antennas, jnp.inf, jnp.float32)
    timing = each_symbol(observation)
    if observation.fewest_prb > NARROW_PRB:  # One symbol has pilots enough.
        timing = timing[:, :, :1]
    pilots = despread(observation, timing, observation.heard, jnp.ones_like(observation.weights))
    third = pilots[..., 6:] - pilots[..., :-6] - 3 * (pilots[..., 4:-2] - pilots[..., 2:-4])
    is_sent = observation.sent[:, : timing.shape[2], :, None, :, 6:] != 0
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
    # XLA would compile all of this again into each small sum that uses it.
    return lax.optimization_barrier(ratios / ratios.mean(-1, keepdims=True))
