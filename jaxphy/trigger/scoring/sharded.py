"""Scoring on a mesh: each device takes some vertices or some bins, and all get every result."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P
from jaxtyping import Array

from jaxphy._core import meshes
from jaxphy.trigger.geometry.search import Search
from jaxphy.trigger.scoring.methods import Ranking, Scores
from pallas_kernels.shared.sizes import ceil_div

Result = TypeVar("Result")
# From a search on one device, a first bin and a number of bins, to the best of each class.
Scorer = Callable[[Search, Array, int], list[Scores]]


def on_its_devices(function: Callable[..., Result], search: Search, *operands: Any) -> Result:
    """Call `function(search, *operands)` where the search lives, with each device's own table."""
    if search.mesh is None:
        return function(search, *operands)

    def on_device(table: Array, rest: Any) -> Result:
        return function(rest[0]._with(_table=table), *rest[1:])

    run = meshes.on_each_device(on_device, search.mesh, (search._table_spec, P()), P())
    return run(search._table, (search._with(_table=None), *operands))


def score_in_shares(
    score: Scorer, ranking: Ranking, search: Search, first_bin: Array, num_bins: int
) -> list[Scores]:
    """What `score` would give on one device. It runs inside `on_its_devices`."""
    if (mesh := search.mesh) is None:
        return score(search, first_bin, num_bins)
    device = lax.axis_index(mesh.axis_names)

    if search.shard_over == "time":
        count = ceil_div(num_bins, mesh.size)
        parts = meshes.gather(
            score(search._with(mesh=None), first_bin + device * count, count), mesh
        )
        return jax.tree.map(lambda x: x.ravel()[:num_bins], parts)

    own = jnp.asarray(search._shares.vertices)[device]
    share = search._with(
        vertices=search.vertices[own], num_water=search._shares.water_per_device, mesh=None
    )
    found = [best._replace(vertex=own[best.vertex]) for best in score(share, first_bin, num_bins)]
    return [_best_device(ranking, every) for every in meshes.gather(found, mesh)]


def _best_device(ranking: Ranking, every: Scores) -> Scores:
    each = (jax.tree.map(lambda x, i=i: x[i], every) for i in range(len(every.score)))
    return functools.reduce(ranking.better, each)
