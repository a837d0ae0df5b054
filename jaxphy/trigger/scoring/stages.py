"""The steps that `best_vertices` fuses, each with its whole result."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation, dispatch
from jaxphy.trigger.geometry.detector import Detector, check_detector
from jaxphy.trigger.geometry.search import Search, check_search, with_whole_table
from jaxphy.trigger.hits import PADDING, Hits, calibrate, check_hits, is_invalid
from jaxphy.trigger.scoring.kernel import count_with_kernel, plan_for
from jaxphy.trigger.scoring.pairs import NO_BIN, Pairs, bins_of, chunk_size
from jaxphy.trigger.scoring.sharded import on_its_devices
from jaxphy.trigger.scoring.window import choose_window


def light_vectors(hits: Hits, detector: Detector, points: ArrayLike) -> Float[Array, "... hit 3"]:
    """The vector from each point to each hit's PMT, in cm.

    Args:
        hits: `[*event, hit]`.
        detector: The PMTs.
        points: `[*vertex, 3]`, such as `search.vertices`.

    Returns:
        `[*event, *vertex, hit, 3]`. NaN for padding, and for masked and unknown PMTs.
    """
    check_detector(detector)
    check_hits(hits, detector)
    points = checks.reals("points", points)
    if points.shape[-1:] != (3,):
        raise ValueError(f"points must have shape [..., 3], got {points.shape}")
    return _light_vectors(hits, detector, points)


def time_bins(hits: Hits, search: Search, vertex: ArrayLike | None = None) -> Int[Array, "... hit"]:
    """The bin of each hit: `(time - flight_time + max_flight_time) // bin_width`.

    Args:
        hits: `[*event, hit]`.
        search: The detector and the vertices.
        vertex: Indices of any shape. None is all the vertices.

    Returns:
        `[*event, *vertex, hit]`. `NO_BIN` for padding, for masked and unknown PMTs, and for a
        traced vertex that does not exist.
    """
    search, indices = _check(hits, search, vertex)
    return _time_bins(hits, search, indices)


def histogram(
    hits: Hits,
    search: Search,
    vertex: ArrayLike | None = None,
    *,
    first_bin: ArrayLike,
    num_bins: int,
    implementation: Implementation = "auto",
) -> Int[Array, "... bin"]:
    """Count the hits in `num_bins` bins from `first_bin`; see `covering_bins`.

    The other arguments are as for `time_bins` and `best_vertices`.

    Returns:
        int32 `[*event, *vertex, bin]`. Hits outside the bins are not counted. It is −1 throughout
        for an event with a traced hit that is invalid, and for a traced vertex that does not exist.
    """
    check_implementation(implementation)
    search, indices = _check(hits, search, vertex)
    first, num_bins = choose_window(hits, search, first_bin, num_bins)
    return _histogram(hits, search, indices, first, num_bins, vertex is None, implementation)


def mean_positions(
    hits: Hits,
    search: Search,
    vertex: ArrayLike | None = None,
    *,
    first_bin: ArrayLike,
    num_bins: int,
) -> Float[Array, "... bin 3"]:
    """The mean position of the hits in each bin of `histogram`, in cm.

    Returns:
        `[*event, *vertex, bin, 3]`. NaN where the histogram is not above 0.
    """
    search, indices = _check(hits, search, vertex)
    first, num_bins = choose_window(hits, search, first_bin, num_bins)
    return _mean_positions(hits, search, indices, first, num_bins)


def _check(hits: Hits, search: Search, vertex: Any) -> tuple[Search, Any]:
    check_search(search)
    check_hits(hits, search.detector)
    if vertex is None:
        vertex = np.arange(search.num_vertices)
    return with_whole_table(search), checks.integers("vertex", vertex, 0, search.num_vertices - 1)


@jax.jit
def _light_vectors(hits: Hits, detector: Detector, points: Array) -> Array:
    def one_event(hits: Hits, detector: Detector, points: Array) -> Array:
        pmt = calibrate(hits, detector).pmt
        pmts = jnp.where(pmt[:, None] == PADDING, jnp.nan, detector.positions[pmt])
        return lax.expand_dims(pmts, range(points.ndim - 1)) - points[..., None, :]

    return map_batch_axes(
        one_event, hits=(hits, hits.batch_shape), detector=(detector, ()), points=(points, ())
    )


@jax.jit
def _time_bins(hits: Hits, search: Search, vertex: Array) -> Array:
    def one_event(hits: Hits, search: Search, vertex: Array) -> Array:
        bins = bins_of(calibrate(hits, search.detector), search, vertex.ravel()).T
        bins = bins.reshape(vertex.shape + hits.pmt.shape)
        return jnp.where(_exists(search, vertex)[..., None], bins, NO_BIN)

    return map_batch_axes(
        one_event, hits=(hits, hits.batch_shape), search=(search, ()), vertex=(vertex, ())
    )


@functools.partial(jax.jit, static_argnames=("num_bins", "whole", "implementation"))
def _histogram(
    hits: Hits,
    search: Search,
    vertex: Array,
    first_bin: Array,
    num_bins: int,
    whole: bool,
    implementation: Implementation,
) -> Array:
    plan = plan_for(search, num_bins, (range(search.num_vertices),))
    obstacle = plan.obstacle(num_hits=hits.pmt.shape[-1], whole_histogram=True)
    count = functools.partial(
        dispatch,
        implementation,
        xla=functools.partial(_by_vertex, Pairs.count, num_bins),
        kernel=lambda hits, search, _, first_bin: count_with_kernel(plan, hits, search, first_bin),
        obstacle=obstacle if whole else "the kernel counts for all vertices, not for a selection",
    )
    return _each_event(count, hits, search, vertex, first_bin, invalid=-1)


@functools.partial(jax.jit, static_argnames="num_bins")
def _mean_positions(
    hits: Hits, search: Search, vertex: Array, first_bin: Array, num_bins: int
) -> Array:
    def mean(pairs: Pairs) -> Array:
        count = pairs.count()[..., None].astype(jnp.float32)
        mean_light = pairs.sum_light_vectors() / jnp.maximum(count, 1)
        return jnp.where(count > 0, pairs.search.vertices[pairs.vertex][None] + mean_light, jnp.nan)

    compute = functools.partial(_by_vertex, mean, num_bins)
    return _each_event(compute, hits, search, vertex, first_bin, invalid=jnp.nan)


def _each_event(
    compute: Callable[..., Array],
    hits: Hits,
    search: Search,
    vertex: Array,
    first_bin: Array,
    invalid: float,
) -> Array:
    def one_event(search: Search, vertex: Array, hits: Hits, first_bin: Array) -> Array:
        result = compute(calibrate(hits, search.detector), search, vertex, first_bin)
        valid = _exists(search, vertex) & ~is_invalid(hits, search.detector).any()
        return jnp.where(lax.expand_dims(valid, range(valid.ndim, result.ndim)), result, invalid)

    def all_events(search: Search, vertex: Array, hits: Hits, first_bin: Array) -> Array:
        return map_batch_axes(
            one_event,
            search=(search, ()),
            vertex=(vertex, ()),
            hits=(hits, hits.batch_shape),
            first_bin=(first_bin, first_bin.shape),
        )

    return on_its_devices(all_events, search, vertex, hits, first_bin)


def _by_vertex(
    summarise: Callable[[Pairs], Array],
    num_bins: int,
    hits: Hits,
    search: Search,
    vertex: Array,
    first_bin: Array,
) -> Array:
    """Run `summarise`, which gives `[bin, vertex, ...]`, in chunks; vertices go first."""
    size = chunk_size(hits, max(vertex.size, 1), num_bins, values_per_pair=9)
    chunks = jnp.pad(vertex.ravel(), (0, -vertex.size % size)).reshape(-1, size)
    results = lax.map(
        lambda chunk: summarise(Pairs(hits, search, chunk, first_bin, num_bins)).swapaxes(0, 1),
        chunks,
    )
    each = results.shape[2:]
    return results.reshape(chunks.size, *each)[: vertex.size].reshape(vertex.shape + each)


def _exists(search: Search, vertex: Array) -> Array:
    return (vertex >= 0) & (vertex < search.num_vertices)
