"""The window of pilots that each PRB of a slot is estimated from, for the estimators in XLA."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Complex64

from jaxphy.nr.estimation.filters import BANKS
from jaxphy.nr.estimation.tiling import LOWER, MAX_SMALL_PRB, MIDDLE, UPPER, WINDOW_PRB
from jaxphy.nr.grid.numerology import MAX_PRB, SUBCARRIERS_PER_PRB
from jaxphy.nr.slot.parts import Part, count

_NARROW, _WIDE = WINDOW_PRB["w_freq4"], WINDOW_PRB["w_freq"]


class Window(NamedTuple):
    """`[prb]`: `tiling.tile` for traced sizes. Each precoding group is an allocation of its own."""

    num_prb: Array
    into_window: Array  # how many PRBs earlier the window starts
    which: Array  # filter, of those of every bank
    first_row: Array  # of that filter

    @classmethod
    def of(cls, part: Part, *, wide: bool) -> "Window":
        """`wide` allows windows of 8 PRBs."""
        prg_size, num_prb = (
            part.of_prbs(x) for x in (part.slot.rows.prg_size, part.slot.rows.num_prb)
        )
        prg_size = jnp.where(prg_size > 0, prg_size, MAX_PRB)
        prb = part.offset % prg_size
        size = jnp.maximum(jnp.minimum(prg_size, num_prb - (part.offset - prb)), 1)
        is_wide, is_small = wide & (size >= _WIDE) & (size % _NARROW == 0), size <= MAX_SMALL_PRB
        window = jnp.where(is_wide, _WIDE, jnp.minimum(size, _NARROW))

        step = jnp.maximum(window // 2, 1)
        cluster = prb - prb % step
        into_window = prb - jnp.clip(cluster - step // 2, 0, size - window)
        is_first, is_last = cluster == 0, cluster + step >= size
        bank = jnp.where(is_wide, BANKS.index("w_freq"), BANKS.index("w_freq4"))
        which = 3 * bank + jnp.where(is_first, LOWER, jnp.where(is_last, UPPER, MIDDLE))
        which = jnp.where(is_small, 3 * BANKS.index("w_freq_small") + size - 1, which)
        skipped = jnp.where(is_first | is_small, 0, jnp.where(is_last, step, step // 2))
        return cls(window, into_window, which, SUBCARRIERS_PER_PRB * (into_window - skipped))

    def taps(
        self, part: Part, pilots: Complex64[Array, "... pilot"], max_prb: int
    ) -> Complex64[Array, "... prb tap"]:
        """From the pilots of the whole slot, with zeros up to a window of `max_prb`."""
        by_prb = pilots.reshape(*pilots.shape[:-1], part.slot.max_prb, -1)
        first = part.of_prbs(part.slot.place) + part.offset - self.into_window
        windows = jnp.take(by_prb, first[:, None] + count(max_prb)[None], axis=-2, mode="clip")
        wanted = (count(max_prb)[None] < self.num_prb[:, None]) & part.used[:, None]
        return jnp.where(wanted[..., None], windows, 0).reshape(*windows.shape[:-2], -1)
