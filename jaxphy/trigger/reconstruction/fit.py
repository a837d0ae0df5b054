"""The vertex, time and direction of each trigger's event."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.numerics import own_numerics
from jaxphy._core.size_classes import resize
from jaxphy._core.struct import Struct
from jaxphy.trigger.geometry.detector import Detector
from jaxphy.trigger.geometry.search import Search, check_search
from jaxphy.trigger.hits import (
    PADDING,
    Hits,
    check_hits,
    drop_repeats,
    fraction_of,
    in_size_class,
    is_invalid,
)
from jaxphy.trigger.reconstruction.derivatives import differentiable_maxima
from jaxphy.trigger.reconstruction.likelihood import Event, Light, Optics
from jaxphy.trigger.reconstruction.maximum import Job, Maximum
from jaxphy.trigger.reconstruction.windows import Window, find_windows, sort_hits
from jaxphy.trigger.selection.triggers import Triggers
from jaxphy.trigger.times import split_time
from pallas_kernels.shared.sizes import next_power_of_two

_RANGES = {
    "time_resolution": (0.01, 100, " ns"),
    "cone_width": (0.01, 0.6, " radians"),
    "scattered_share": (0.001, 0.9, ""),
    "scatter_delay": (0.1, 1000, " ns"),
}
_FEWEST_SLOTS = 64
_FEWEST_HITS = 6  # as many as the position, time and direction have unknowns
_HITS_OF_ONE_COMPILATION = 2**15  # Sorting so many takes far less time than compiling.
_TINY = 1e-6

_Setting = tuple[Detector, Array, Array]  # with the vertices and the width of a bin


class Vertices(Struct):
    """A fit for each slot of the triggers. Where there is nothing to fit, the floats are NaN.

    Attributes:
        position: `[..., slot, 3]`, in cm.
        time: int32 `[..., slot]`, when the light set out, in whole ns from the hits' origin.
        fraction: `[..., slot]`, the rest of that time. It holds the time's derivative.
        direction: `[..., slot, 3]`, the axis of the cone, of length 1.
        num_hits: `[..., slot]`, the event's hits without the noise. It stands for the energy.
        goodness: `[..., slot]`, from 0 to 1: the share of the hits about then that are on time.
        log_likelihood: `[..., slot]`, against noise alone. It tells events from false triggers.
        position_error: `[..., slot]`, the r.m.s. distance to the true vertex that the likelihood's
            curvature implies, in cm; NaN if it has no maximum there. It is not differentiated.
        valid: `[..., slot]`, False for an empty slot, a fit that did not converge or has under six
            hits, and traced hits, triggers or settings that would have been refused.
    """

    position: Float[Array, "*batch slot 3"]
    time: Int[Array, "*batch slot"]
    fraction: Float[Array, "*batch slot"]
    direction: Float[Array, "*batch slot 3"]
    num_hits: Float[Array, "*batch slot"]
    goodness: Float[Array, "*batch slot"]
    log_likelihood: Float[Array, "*batch slot"]
    position_error: Float[Array, "*batch slot"]
    valid: Bool[Array, "*batch slot"]

    @property
    def exact_time(self) -> Float[np.ndarray, "*batch slot"]:
        """`time + fraction` as float64 on the host. JAX would round the sum to float32."""
        return checks.host_array("exact_time", self.time, "i") + np.asarray(self.fraction, float)


def fit_vertices(
    hits: Hits,
    triggers: Triggers,
    search: Search,
    *,
    time_resolution: ArrayLike = 2.0,
    cone_width: ArrayLike = 0.2,
    scattered_share: ArrayLike = 0.15,
    scatter_delay: ArrayLike = 30.0,
) -> Vertices:
    """Refine each trigger, by a likelihood of the hits' times and of their Cherenkov cone.

    It works under `jit`, `vmap` and `grad`. The leading axes of the hits and the triggers broadcast
    together. The settings may be traced.

    Args:
        hits: Those that the triggers came from. Offsets and masks apply as they did there.
        triggers: From `find_triggers`, trimmed or not, or from `StreamTriggers.as_triggers`.
        search: The one that found them. Its `distinct_pmts` applies.
        time_resolution: The standard deviation of a direct hit's time, in ns. Each event's own is
            fitted, starting from this, so it need only be right within a factor of two or three.
        cone_width: Likewise for a hit's angle to the particle's direction, in radians.
        scattered_share: The share of the hits that come late, and the share that are off the cone.
        scatter_delay: The mean delay of the late ones, in ns.
    """
    check_search(search)
    check_hits(hits, search.detector)
    vertex = _check_triggers(triggers, search)
    given = zip(_RANGES, (time_resolution, cone_width, scattered_share, scatter_delay), strict=True)
    light = Light(*(_check_setting(name, value) for name, value in given))

    # Outside `jit` the slots are cut or padded to one of a few numbers, to share compilations.
    axis, num_slots = np.ndim(triggers.num_triggers), triggers.time.shape[-1]
    if checks.is_traced(triggers):
        kept = max(num_slots, 1)
    else:
        kept = next_power_of_two(int(np.asarray(triggers.num_triggers).max(initial=_FEWEST_SLOTS)))
    columns = triggers.time, fraction_of(triggers), vertex
    seeds = _Seeds(
        *(resize(column, kept, axis) for column in columns),
        *(checks.array("triggers", x, "biuf") for x in (triggers.num_triggers, triggers.valid)),
    )
    fewest = 0 if hits.batch_shape else _HITS_OF_ONE_COMPILATION
    hits = in_size_class(hits.replace(fraction=fraction_of(hits)), fewest)
    setting = search.detector, search.vertices, np.float32(search.bin_width)
    found = _fit(hits, seeds, setting, light, search.distinct_pmts)
    return jax.tree.map(lambda x: resize(x, num_slots, found.valid.ndim - 1, _empty(x)), found)


class _Seeds(NamedTuple):
    """What the fit needs of `Triggers`."""

    time: Int[Array, "*batch slot"]
    fraction: Float[Array, "*batch slot"]
    vertex: Int[Array, "*batch slot"]
    num_triggers: Int[Array, "*batch"]
    valid: Bool[Array, "*batch"]


@functools.partial(jax.jit, static_argnames="distinct_pmts")
def _fit(
    hits: Hits, seeds: _Seeds, search: _Setting, light: Light, distinct_pmts: bool
) -> Vertices:
    if not hits.pmt.shape[-1]:
        hits = jax.tree.map(lambda x: resize(x, 1, fill=PADDING), hits)
    return map_batch_axes(
        functools.partial(_fit_event, distinct_pmts),
        hits=(hits, hits.batch_shape),
        triggers=(seeds, seeds.num_triggers.shape),
        search=(search, ()),
        settings=(light, ()),
    )


@own_numerics
def _fit_event(
    distinct_pmts: bool, hits: Hits, seeds: _Seeds, search: _Setting, given: Light
) -> Vertices:
    detector, grid, bin_width = search
    pairs = zip(given, _RANGES.values(), strict=True)
    light = Light(*(jnp.clip(jnp.nan_to_num(x), low, high) for x, (low, high, _) in pairs))
    is_sound = seeds.valid & (jnp.stack(light) == jnp.stack(given)).all()
    is_sound &= ~is_invalid(hits, detector).any() & (not hits._may_have_wrapped)
    num_slots = len(seeds.time)
    filled = jnp.arange(num_slots, dtype=jnp.int32) < seeds.num_triggers
    filled &= (seeds.vertex >= 0) & (seeds.vertex < len(grid))

    # The trigger's time is off by the flight time from its vertex to the true one.
    crossing = detector._crossing_time
    margin = 5 * light.time_resolution + bin_width
    reach = crossing / 2 + margin, crossing + margin + 4 * light.scatter_delay
    hits = drop_repeats(hits, jnp.ceil(2 * bin_width) - 1) if distinct_pmts else hits
    ordered = sort_hits(hits, detector)
    window = find_windows(
        ordered, seeds.time, filled, *(jnp.ceil(x).astype("int32") for x in reach)
    )
    spread, each_light = jax.tree.map(lambda x: jnp.full(num_slots, x), (bin_width, light))
    jobs = Job(window, grid[seeds.vertex], seeds.fraction, spread, each_light)
    found = differentiable_maxima(jobs, ordered, Optics.of(detector))
    return jax.vmap(_describe, (0, 0, None))(found, window, is_sound)


def _describe(found: Maximum, window: Window, is_sound: Array) -> Vertices:
    has_hits = window.size > 0
    event = Event.unpack(jnp.where(has_hits, found.parameters, 1))
    whole, fraction = split_time(event.time)
    num_hits, (on_time, about_then) = jnp.exp(event.log_hits), found.goodness_sums
    variance = jax.lax.stop_gradient(jnp.trace(found.covariance[:3, :3]))
    vertex = Vertices(
        position=event.position,
        time=window.time + whole.astype(jnp.int32),
        fraction=fraction,
        direction=event.direction,
        num_hits=num_hits,
        goodness=on_time / (about_then + _TINY),
        log_likelihood=found.log_likelihood,
        position_error=jnp.where(found.converged, jnp.sqrt(variance), jnp.nan),
        valid=is_sound & found.converged & (num_hits >= _FEWEST_HITS),
    )
    return jax.tree.map(lambda x: jnp.where(has_hits, x, _empty(x)), vertex)


def _check_triggers(triggers: Triggers, search: Search) -> Int[Array, "*batch slot"]:
    """Return their vertices."""
    remedy = "pass the result of find_triggers, or a stream's found.as_triggers(origin)"
    checks.instance("triggers", triggers, Triggers, remedy)
    if triggers.vertex is None:
        raise ValueError(f"triggers from nhits have no vertex to start a fit from; {remedy}")
    if checks.is_traced(triggers.vertex):
        return triggers.vertex
    if (highest := np.asarray(triggers.vertex).max(initial=0)) >= search.num_vertices:
        raise ValueError(
            f"triggers name vertex {highest}, and search has {search.num_vertices}; pass the "
            "search that found them"
        )
    return triggers.vertex


def _check_setting(name: str, value: ArrayLike) -> Array:
    number = checks.reals_in(name, value, *_RANGES[name])
    if number.ndim:
        raise ValueError(f"{name} must be one number, got shape {number.shape}; use vmap for many")
    return number


def _empty(column: Array) -> np.ndarray:
    return np.array(np.nan if column.dtype.kind == "f" else 0, column.dtype)
