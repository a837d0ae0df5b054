"""Upper limits on the noise variance, which leave out an estimator's misfit.

The misfit is the part of the channel that an estimator cannot follow. It stays in the residual,
like noise, but changes little from one DM-RS position or subcarrier to the next. Each limit
includes one standard deviation, so that it seldom cuts into true noise.
"""

import itertools
import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import direction, squared_magnitude
from jaxphy.nr.coding.packed import take
from jaxphy.nr.grid.received import grid_shape
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, count, sum_parts
from jaxphy.nr.slot.pilots import despread, shows_noise

_MAX_ORDER = 4  # Of the differences across frequency. Each costs a sample.
_GAINS = np.float32([math.comb(2 * order, order) for order in range(_MAX_ORDER + 1)])


def changes_in_time(
    part: Part,
    residuals: Complex64[Array, "2 antenna dmrs subcarrier"],
    expected: Complex64[Array, "antenna dmrs subcarrier"],
) -> Float32[Array, "group 2"]:
    """The energy of the changes between positions: of the residual, and of that of unit noise."""
    step = part.slot.limits.max_dmrs_length
    turn = direction(jnp.sum(expected[:, step:] * expected[:, :-step].conj(), axis=0))
    changes = squared_magnitude(residuals[:, :, step:] - turn * residuals[:, :, :-step])
    return part.total(jnp.where(shows_noise(part)[step:], changes, 0).sum(axis=(1, 2)))


def limit_across_time(slot: Slot, changes: Float32[Array, "group 2"]) -> Float32[Array, " group"]:
    num_samples = jnp.maximum(changes[:, 1] / 2, 1)
    limit = changes[:, 0] / (2 * num_samples) * (1 + lax.rsqrt(num_samples))
    return jnp.where(slot.rows.num_positions > 1, limit, jnp.inf)


def limit_across_frequency(slot: Slot, rx_grid: Array) -> Float32[Array, " group"]:
    """From high differences of the least-squares pilots, which no estimator enters."""
    rows, pairs_per_prb = slot.rows, slot.comb.pilots_per_prb // 2
    num_pairs = pairs_per_prb * jnp.maximum(rows.num_prb, 1)
    order = jnp.minimum(num_pairs - 1, _MAX_ORDER)

    def of_pairs(part: Part, values: Array) -> Array:
        return jnp.repeat(jnp.moveaxis(part.of_prbs(values), 0, -1), pairs_per_prb, axis=-1)

    def pilots_of(part: Part) -> tuple[list[Array], Array]:
        """Each pair of pilots and the next few, and how many its group has after it."""
        length = pairs_per_prb * len(part.group)
        pilots = despread(part.widened(0, _MAX_ORDER // pairs_per_prb + 1), rx_grid)
        # Every second pilot has the same sign of the frequency code.
        pairs = pilots.reshape(*pilots.shape[:-1], -1, 2).swapaxes(-1, -2)
        own = pairs_per_prb * jnp.repeat(part.offset, pairs_per_prb) + count(length) % pairs_per_prb
        num_later = of_pairs(part, num_pairs) - 1 - own
        later = [pairs[..., step : step + length] for step in range(_MAX_ORDER + 1)]
        return [jnp.where(step <= num_later, x, 0) for step, x in enumerate(later)], num_later

    def add_products(part: Part) -> Array:
        (own, following, *_), _ = pilots_of(part)
        return part.total(jnp.sum(following * own.conj(), axis=(0, 2, 3)))

    mean_delay = direction(sum_parts(slot, add_products))

    def add_changes(part: Part) -> Array:
        changes, num_later = pilots_of(part)
        turn, own_order = of_pairs(part, mean_delay)[:, None, None], of_pairs(part, order)
        chosen = changes[0]
        for step in range(1, _MAX_ORDER + 1):
            changes = [after - turn * before for before, after in itertools.pairwise(changes)]
            chosen = jnp.where(own_order == step, changes[0], chosen)
        power = squared_magnitude(chosen).sum(axis=(0, 1, 2, 3))
        return part.total(jnp.where(own_order <= num_later, power, 0))

    num_rows = grid_shape(rx_grid)[-3] * jnp.maximum(rows.num_layers, 1) * rows.num_positions
    num_changes = (2 * num_rows * (num_pairs - order)).astype(jnp.float32)
    energy = rows.num_cdm_groups_without_data * rows.dmrs_length  # that despreading took off
    variance = sum_parts(slot, add_changes) / num_changes * energy / take(_GAINS, order)
    return variance * (1 + lax.rsqrt(num_changes / order))  # Neighbouring differences overlap.
