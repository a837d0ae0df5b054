"""A schedule's estimate at its place in each cell's carrier, for the estimators in XLA."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Complex64

from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.received import count_prbs, grid_shape
from jaxphy.nr.slot.geometry import Placed, Slot, judge_schedule
from jaxphy.nr.slot.parts import count, whole, widen
from jaxphy.nr.slot.rules import Verdict
from jaxphy.nr.slot.schedule import Schedule


class Carriers(NamedTuple):
    schedule: Schedule
    verdict: Verdict
    slot: Slot  # whose arrays are the carriers end to end

    @classmethod
    def of(cls, rx_grid: Array, schedule: Schedule, origins: Array) -> "Carriers":
        placed = Placed(schedule, origins, grid_shape(rx_grid)[0], count_prbs(rx_grid))
        verdict = judge_schedule(placed, with_data=False)
        return cls(schedule, verdict, Slot.of_carriers(placed, verdict))

    def join(self, h: Complex64[Array, "antenna layer position subcarrier"], into: Any) -> Array:
        """Return `[cell, antenna, layer, position, subcarrier]`, with NaN for a wrong group."""
        width = SUBCARRIERS_PER_PRB * self.slot.placed.num_grid_prb

        def by_cell(values: Array) -> Array:
            return jnp.moveaxis(values.reshape(*values.shape[:-1], -1, width), -2, 0)

        h = jnp.where(widen(whole(self.slot).used)[None, None, None], h, jnp.nan)
        claimed = by_cell(widen(self._claimed())[None])
        return jnp.where(claimed, by_cell(h), 0 if into is None else into)

    def _claimed(self) -> Array:
        """`[layer, position, prb]`: by any group with a place, valid or not."""
        schedule, (placed, first_prb, _, _) = self.schedule, self.verdict
        begin = jnp.where(placed, schedule.cell * self.slot.placed.num_grid_prb + first_prb, 0)
        end = jnp.where(placed, begin + schedule.num_prb, 0)
        layers = count(schedule.max_layers)[:, None] < schedule.num_layers[None]
        positions = count(schedule.max_positions)[:, None] < schedule.num_positions[None]
        claims = (layers[:, None] & positions[None]).astype(jnp.int32)
        steps = jnp.zeros((*claims.shape[:2], self.slot.max_prb + 1), jnp.int32)
        steps = steps.at[..., begin].add(claims).at[..., end].add(-claims)
        return jnp.cumsum(steps, axis=2)[..., :-1] > 0
