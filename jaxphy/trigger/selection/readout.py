"""The hits in each trigger's readout window."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.size_classes import resize
from jaxphy._core.struct import Struct
from jaxphy.trigger.geometry.detector import Detector, check_detector
from jaxphy.trigger.hits import (
    Hits,
    calibrate,
    check_hits,
    fraction_of,
    in_size_class,
    sort_by_time,
)
from jaxphy.trigger.selection.rules import MAX_INTERVAL
from jaxphy.trigger.selection.sequences import count_before
from jaxphy.trigger.selection.triggers import Triggers
from jaxphy.trigger.times import split_time, subtract_time


class Readout(Struct):
    """Trigger k reads out the hits with the indices `order[start[k] : stop[k]]`.

    Attributes:
        order: `[..., hit]`, the hits in order of calibrated time; the ignored ones come last.
        start, stop: `[..., slot]`. They are equal in an empty slot.
        selected: bool `[..., hit]`, whether any trigger reads a hit. Its opposite is a `mask` for
            `as_hits` that hides those hits from another trigger.
    """

    order: Int[Array, "*batch hit"]
    start: Int[Array, "*batch slot"]
    stop: Int[Array, "*batch slot"]
    selected: Bool[Array, "*batch hit"]

    def indices(self, trigger: int) -> np.ndarray:
        """The indices of one trigger's hits, on the host."""
        if self.order.ndim > 1:
            raise ValueError("indices needs the readout of one event; index its arrays instead")
        trigger = checks.static_int("trigger", trigger, 0, len(self.start) - 1)
        order = checks.host_array("the readout", self.order, "iu")
        return order[int(self.start[trigger]) : int(self.stop[trigger])]


def read_out(
    hits: Hits,
    triggers: Triggers,
    detector: Detector,
    window: tuple[ArrayLike, ArrayLike],
    *,
    overlap: bool = False,
) -> Readout:
    """Find the hits within a window about each trigger, both ends included.

    Args:
        hits: Those that the triggers came from. Offsets and masks apply as they did there.
        triggers: From `find_triggers` or `nhits`.
        detector: The PMTs.
        window: Its start and end in ns from the trigger, such as `rules.readout_window`.
        overlap: Whether a hit in two windows belongs to both. If not, the earlier trigger has it.
    """
    check_detector(detector)
    check_hits(hits, detector)
    checks.instance("triggers", triggers, Triggers, "pass the result of find_triggers or nhits")
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise ValueError(f"window must be (start, end), such as (-400, 950), got {window!r}")
    start, end = (checks.reals_in("window", x, -MAX_INTERVAL, MAX_INTERVAL) for x in window)
    if not checks.is_traced(start, end) and np.any(start > end):
        raise ValueError(f"window must not end before it starts, got {window!r}")
    overlap, length = checks.flag("overlap", overlap), hits.pmt.shape[-1]
    found = _read_out(in_size_class(hits), triggers, detector, start, end, overlap)
    return found.replace(order=resize(found.order, length), selected=resize(found.selected, length))


@functools.partial(jax.jit, static_argnames="overlap")
def _read_out(
    hits: Hits, triggers: Triggers, detector: Detector, start: Any, end: Any, overlap: bool
) -> Readout:
    def one_event(
        hits: Hits, triggers: Triggers, detector: Detector, start: Array, end: Array
    ) -> Readout:
        order, time, fraction = sort_by_time(calibrate(hits, detector))
        at = triggers.time, fraction_of(triggers)
        first = count_before(time, fraction, subtract_time(*at, *split_time(-start)))
        stop = count_before(time, fraction, subtract_time(*at, *split_time(-end)), inclusive=True)
        if not overlap:
            first = jnp.maximum(first, jnp.pad(stop, (1, 0))[:-1])
        filled = jnp.arange(len(first), dtype=jnp.int32) < triggers.num_triggers
        first, stop = (jnp.where(filled, x, 0) for x in (jnp.minimum(first, stop), stop))

        opened = jnp.zeros(len(order) + 1, jnp.int32).at[first].add(1).at[stop].add(-1)
        selected = jnp.zeros(len(order), bool).at[order].set(jnp.cumsum(opened)[:-1] > 0)
        return Readout(order, first, stop, selected)

    return map_batch_axes(
        one_event,
        hits=(hits, hits.batch_shape),
        triggers=(triggers, triggers.num_triggers.shape),
        detector=(detector, ()),
        window_start=(start, start.shape),
        window_end=(end, end.shape),
    )
