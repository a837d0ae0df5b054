"""The best vertex of each time bin."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation, dispatch
from jaxphy._core.size_classes import resize, size_class
from jaxphy._core.struct import Struct, static
from jaxphy.trigger.geometry.search import Search
from jaxphy.trigger.hits import PADDING, Hits, in_size_class
from jaxphy.trigger.scoring.kernel import best_with_kernel, plan_for
from jaxphy.trigger.scoring.methods import (
    Cone,
    Directions,
    Method,
    Ranking,
    Scores,
    check_method,
    unit,
)
from jaxphy.trigger.scoring.pairs import Pairs, chunk_size
from jaxphy.trigger.scoring.preparation import check_hits_and_search, prepare
from jaxphy.trigger.scoring.sharded import on_its_devices, score_in_shares
from jaxphy.trigger.scoring.window import choose_window, is_in_range, most_bins
from pallas_kernels.shared.transforms import varying_like


class BestVertices(Struct):
    """The best vertex of each bin b, judged by its hits in bins b and b + 1.

    Attributes:
        time: `[..., bin]`, the time of emission between the two bins, in whole ns.
        fraction: `[..., bin]`, the rest of that time. None if the bins are whole ns.
        vertex: `[..., bin]`. Ties go to the highest index; with `Directions`, to the lowest.
        score: `[..., bin]`, that vertex's hits; with `Directions`, those of its best direction.
        cone_score: `[..., bin]` with `Cone`, otherwise None.
        cone_axis: `[..., bin, 3]` with `Cone`, otherwise None: the unit vector along the sum of
            the light vectors in both bins, or zero if there are none.
        direction: `[..., bin]` with `Directions`, an index into its `vectors`; otherwise None.
        num_missed_hits: `[...]`, the hits that the bins do not wholly cover, and traced hits with
            an unknown PMT or an unusable time.
        valid: `[...]`, False if traced hits or a traced `first_bin` would have been refused.
    """

    time: Int[Array, "*batch bin"]
    fraction: Float[Array, "*batch bin"] | None
    vertex: Int[Array, "*batch bin"]
    score: Int[Array, "*batch bin"]
    cone_score: Int[Array, "*batch bin"] | None
    cone_axis: Float[Array, "*batch bin 3"] | None
    direction: Int[Array, "*batch bin"] | None
    num_missed_hits: Int[Array, "*batch"]
    valid: Bool[Array, "*batch"]
    _by_class: tuple[Scores, ...]  # the best water-like and wall-like vertex, if there are both
    _ranking: Ranking = static()


def best_vertices(
    hits: Hits,
    search: Search,
    *,
    first_bin: ArrayLike | None = None,
    num_bins: int | None = None,
    method: Directions | Cone | None = None,
    implementation: Implementation = "auto",
) -> BestVertices:
    """Correct the hits' times for each vertex, histogram them, and keep each bin's best vertex.

    The whole histogram never exists in memory.

    Args:
        hits: From `as_hits`. Leading axes are events.
        search: The detector and the vertices.
        first_bin: The first bin to score. A hit falls in bin
            `(time - flight_time + search.max_flight_time) // search.bin_width`.
        num_bins: How many bins to score; static. Both default to `covering_bins`. Under `jit`
            or `vmap`, pass both.
        method: None counts every hit, like each of TriggerApplication's modes 0 to 8.
        implementation: "auto" takes the Pallas kernel on a GPU that can run it, and XLA elsewhere.

    Raises:
        ValueError: An argument is wrong, or a hit is on an unknown PMT.
        NotImplementedError: "pallas" was asked for and cannot run here.
    """
    best, wanted = best_in_size_class(hits, search, first_bin, num_bins, method, implementation)
    axis = best.valid.ndim
    return jax.tree.map(lambda x: resize(x, wanted, axis) if x.ndim > axis else x, best)


def best_in_size_class(
    hits: Hits,
    search: Search,
    first_bin: ArrayLike | None,
    num_bins: int | None,
    method: Directions | Cone | None,
    implementation: Implementation,
) -> tuple[BestVertices, int]:
    """`best_vertices` and its number of bins. Without `num_bins`, empty bins follow those."""
    check_hits_and_search(hits, search)
    check_implementation(implementation)
    first, wanted = choose_window(hits, search, first_bin, num_bins)
    searched = min(size_class(wanted), most_bins(search)) if num_bins is None else wanted
    operands = in_size_class(hits), search, first, check_method(method)
    return _best_vertices(*operands, searched, implementation), wanted


@functools.partial(jax.jit, static_argnames=("num_bins", "implementation"))
def _best_vertices(
    hits: Hits,
    search: Search,
    first_bin: Array,
    method: Method,
    num_bins: int,
    implementation: Implementation,
) -> BestVertices:
    each_event = functools.partial(_each_event, num_bins, implementation)
    return on_its_devices(each_event, search, hits, first_bin, method)


def _each_event(
    num_bins: int,
    implementation: Implementation,
    search: Search,
    hits: Hits,
    first_bin: Array,
    method: Method,
) -> BestVertices:
    ranking = method._ranking

    def one_event(raw: Hits, first_bin: Array, search: Search, method: Method) -> BestVertices:
        hits, unusable = prepare(raw, search)
        score = functools.partial(_best_of_each_class, implementation, method, hits)
        by_class = score_in_shares(score, ranking, search, first_bin, num_bins)
        best = functools.reduce(ranking.better, by_class)
        width, offset = search._ticks.per_bin, search._max_flight_ticks
        edges = (first_bin + jnp.arange(1, num_bins + 1, dtype=jnp.int32)) * width
        outside = (hits.time < edges[0] - width) | (hits.time + offset >= edges[-1] + width)
        missed = unusable | (outside & (hits.pmt != PADDING))
        # Fused with their reductions, a short slice's hits would be calibrated by one GPU block.
        missed, unusable = lax.optimization_barrier((missed, unusable))
        return BestVertices(
            *search._ticks.to_ns(edges - offset),
            vertex=best.vertex,
            score=best.score,
            cone_score=best.cone_score,
            cone_axis=cone_axis_of(best),
            direction=best.direction,
            num_missed_hits=missed.sum(dtype=jnp.int32),
            valid=is_in_range(first_bin, search) & ~unusable.any() & (not raw._may_have_wrapped),
            _by_class=tuple(by_class) if len(by_class) > 1 else (),
            _ranking=ranking,
        )

    return map_batch_axes(
        one_event,
        hits=(hits, hits.batch_shape),
        first_bin=(first_bin, first_bin.shape),
        search=(search, ()),
        method=(method, ()),
    )


def cone_axis_of(scores: Scores) -> Float[Array, "bin 3"] | None:
    return None if scores.light_sum is None else unit(jnp.stack(scores.light_sum, axis=-1), fill=0)


def _best_of_each_class(
    implementation: Implementation,
    method: Method,
    hits: Hits,
    search: Search,
    first_bin: Array,
    num_bins: int,
) -> list[Scores]:
    split, end = search.num_water, search.num_vertices
    classes = tuple(filter(None, (range(split), range(split, end))))
    plan = plan_for(search, method, num_bins, classes)
    return dispatch(
        implementation,
        *(hits, search, first_bin, method),
        xla=lambda *operands: [_best_with_xla(own, num_bins, *operands) for own in classes],
        kernel=functools.partial(best_with_kernel, plan),
        obstacle=plan.obstacle(num_hits=hits.pmt.shape[-1]),
    )


def _best_with_xla(
    members: range, num_bins: int, hits: Hits, search: Search, first_bin: Array, method: Method
) -> Scores:
    ranking = method._ranking
    size = chunk_size(hits, len(members), num_bins, method._values_per_pair)

    def best_of_chunk(first: Any) -> Scores:
        # The last chunk repeats the last vertex.
        vertex = jnp.minimum(first + jnp.arange(size, dtype=jnp.int32), members.stop - 1)
        scores = method._score(Pairs(hits, search, vertex, first_bin, num_bins + 1))
        merit = ranking.merit(scores)
        column = (
            merit.argmax(1) if ranking.lowest_wins_ties else size - 1 - merit[:, ::-1].argmax(1)
        )
        return jax.tree.map(
            lambda x: jnp.take_along_axis(jnp.broadcast_to(x, merit.shape), column[:, None], 1)[
                :, 0
            ],
            scores,
        )

    def improve(best: Scores, first: Array) -> tuple[Scores, None]:
        return ranking.better(best_of_chunk(first), best), None

    shapes = jax.eval_shape(best_of_chunk, members.start)
    worst = jax.tree.map(lambda x: jnp.full(x.shape, -1, x.dtype), shapes)
    firsts = jnp.arange(members.start, members.stop, size, dtype=jnp.int32)
    return lax.scan(improve, varying_like(worst, (hits, search, first_bin, method)), firsts)[0]
