"""What the default estimator shows of a slot, before the adaptive one infers its statistics."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.batching import scratch
from jaxphy._core.branches import choose, repeat, update_if
from jaxphy._core.dispatch import Implementation
from jaxphy._core.numerics import own_numerics
from jaxphy.nr.adaptive.doppler import Offsets
from jaxphy.nr.adaptive.levelling import (
    Levelled,
    OfAntennas,
    has_loud_antenna,
    level,
    received_from,
)
from jaxphy.nr.auto.estimate import filter_slot
from jaxphy.nr.auto.filtering import Filtered, errors_on_subcarriers, mean_errors
from jaxphy.nr.auto.findings import lacks_partner, shows_unlisted
from jaxphy.nr.coding.packed import take
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import whole
from jaxphy.nr.slot.pilots import sent_pilots
from jaxphy.nr.tracking.channel import Channel
from jaxphy.nr.tracking.follow import follow_smoothly

# An early port and a very late echo look the same. It is an echo if it is both weak and this early.
_EARLIEST_PORT = -0.035  # turns per subcarrier: half a prefix
_STRONGEST_ECHO = 0.25  # against the layer's own power
_FAINTEST_PORT = 0.3  # against the noise on a pilot. Taking less off would bias the noise.


class Unlisted(NamedTuple):
    """The ports on the layers' other frequency codes, as far as they are not listed."""

    heard: Complex64[Array, "antenna dmrs subcarrier"]  # unset where there is no power
    power: Float32[Array, " group"]


class Preview(NamedTuple):
    levelled: Levelled  # the grid that the rest is of
    channel: Channel
    offsets: Offsets  # [group, layer]
    unlisted: Unlisted

    def divisors(self, slot: Slot, row: Array) -> Float32[Array, " antenna"]:
        return take(self.levelled.divisors, take(slot.rows.cell, row))


class _Passed(NamedTuple):
    levelled: Levelled
    found: Filtered
    unlisted: Unlisted


def preview(
    implementation: Implementation,
    slot: Slot,
    rx_grid: Array,
    peaks: OfAntennas,
    expected: Float32[Array, "group layer"],
) -> Preview:
    # One trace serves both for the shapes and for the loop.
    run = jax.jit(functools.partial(_filter_ports, implementation))
    shapes = jax.eval_shape(run, slot, rx_grid, jnp.bool(False))
    blank = jax.tree.map(jnp.ones_like, shapes)
    blank = blank._replace(h=scratch(rx_grid, blank.h.shape, jnp.complex64))
    shape = len(blank.h), slot.dmrs_symbols[0].shape[1], SUBCARRIERS_PER_PRB * slot.max_prb
    none = Unlisted(scratch(rx_grid, shape, jnp.complex64), jnp.zeros(len(slot.place), jnp.float32))
    loud, has_room = has_loud_antenna(peaks), jax.vmap(lacks_partner)(slot.layers).any()

    @own_numerics
    def step(index: Array, old: _Passed, slot: Slot, loud: Array, has_room: Array) -> _Passed:
        """The noise and the other ports come first, if needed. A loop compiles the filter once."""
        first = loud.any().astype(jnp.int32)
        for_noise, of_others = index < first, has_room & (index == first)
        found = run(slot, old.levelled.rx_grid, of_others)
        return _Passed(
            update_if(for_noise, level, old.levelled, for_noise & loud, slot, found.h),
            found,
            update_if(of_others, _find_unlisted, old.unlisted, of_others, slot, found),
        )

    start = _Passed(Levelled(rx_grid, jnp.ones_like(peaks)), blank, none)
    passes = 1 + jnp.stack([loud.any(), has_room]).sum(dtype=jnp.int32)
    levelled, own, unlisted = repeat(passes, 3, step, start, slot, loud, has_room)
    variances = errors_on_subcarriers(slot, own.error_var), mean_errors(slot.rows, own.error_var)
    channel, reading, chance = follow_smoothly(
        implementation, slot, own.h, *variances, expected, turns=True
    )
    return Preview(levelled, channel, Offsets(expected, reading.rotation, chance), unlisted)


def _filter_ports(
    implementation: Implementation, slot: Slot, rx_grid: Array, of_others: Array
) -> Filtered:
    source = slot.placed.source
    source = source.replace(ports=source.ports ^ of_others.astype(jnp.int32))
    return filter_slot(implementation, Slot.of(slot.placed.replace(source=source)), rx_grid)


@own_numerics
def _find_unlisted(old: Unlisted, wanted: Array, slot: Slot, others: Filtered) -> Unlisted:
    found, rows, part = others.findings, slot.rows, whole(slot)
    is_echo = (found.delay < _EARLIEST_PORT) & (found.power < _STRONGEST_ECHO * found.other_power)
    num_pilots = slot.comb.pilots_per_prb * len(others.h) * rows.num_prb * rows.num_positions
    # Among few pilots, noise alone often looks like a faint port.
    faintest = _FAINTEST_PORT * (1 + 100 / jnp.maximum(num_pilots, 1).astype(jnp.float32))
    is_there = jax.vmap(shows_unlisted)(slot.layers, found.other_power, found.power)
    is_there &= wanted & ~is_echo & (found.power > faintest[:, None] * found.noise_var)

    other_code = 1 - 2 * (part.subcarrier // slot.comb.pilot_gap % 2).astype(jnp.float32)
    sent = jnp.where(part.spread(is_there)[:, None], sent_pilots(part) * other_code, 0)
    new = received_from(part, others.h, sent), jnp.sum(found.power, axis=1, where=is_there)
    return choose(wanted, Unlisted(*new), old)
