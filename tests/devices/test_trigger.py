"""A search over four devices gives what one device gives, ties included."""

import functools

import jax
import numpy as np
import pytest

from jaxphy import trigger
from tests.trigger import small

assert_equal_trees = functools.partial(jax.tree.map, np.testing.assert_array_equal)
WAYS = ["vertices", "time"]
slow = pytest.mark.slow


def on(mesh, shard_over, grid=None):
    detector, grid = small.search().detector, grid or small.grid()
    return trigger.Search(detector, grid, mesh=mesh, shard_over=shard_over)


@pytest.mark.parametrize("shard_over", WAYS)
@pytest.mark.parametrize(
    "method",
    [None, pytest.param(trigger.Directions, marks=slow), pytest.param(trigger.Cone, marks=slow)],
)
def test_every_bin_has_the_same_best_vertex(any_mesh, shard_over, method):
    hits, options = trigger.as_hits(*small.data()), {"method": method and method()}
    options |= {"first_bin": -3, "num_bins": 501}  # Some are empty, so all vertices tie.
    alone = trigger.best_vertices(hits, small.search(), **options)
    counts = np.asarray(trigger.histogram(hits, small.search(), first_bin=-3, num_bins=502))
    scores = counts[:, 1:] + counts[:, :-1]
    assert ((scores == scores.max(0)).sum(0) > 1).mean() > 0.5
    assert_equal_trees(trigger.best_vertices(hits, on(any_mesh, shard_over), **options), alone)


@pytest.mark.parametrize("shard_over", WAYS)
def test_a_stream_and_a_slice_give_the_triggers_of_one_device(mesh, shard_over):
    pmt, time = small.data(duration=6000, num_events=4)
    hits, search = trigger.as_hits(pmt, time), on(mesh, shard_over)
    expected = small.rows(trigger.find_triggers(hits, small.search()))
    assert len(expected) >= 3
    assert small.rows(trigger.find_triggers(hits, search)) == expected

    stream, order = trigger.Stream(search), np.argsort(time)
    found = sum(stream.push(pmt[part], time[part]) for part in np.array_split(order, 2))
    assert small.rows(found + stream.flush()) == expected


@slow
@pytest.mark.parametrize(("num_vertices", "num_water"), [(2, 1), (3, 0), (5, 5)])
def test_there_may_be_more_devices_than_vertices(mesh, num_vertices, num_water):
    grid = trigger.Grid(small.grid().positions[:num_vertices], 300, num_water=num_water)
    hits = trigger.as_hits(*small.data())
    alone = trigger.best_vertices(hits, on(None, "vertices", grid))
    assert_equal_trees(trigger.best_vertices(hits, on(mesh, "vertices", grid)), alone)


@slow
@pytest.mark.parametrize("shard_over", WAYS)
def test_batches_of_events_work_under_jit_and_set_mesh(any_mesh, shard_over):
    events = trigger.stack_hits([trigger.as_hits(*small.data(seed=seed)) for seed in range(4)])
    find = jax.jit(functools.partial(trigger.find_triggers, first_bin=0, num_bins=450))
    alone = find(events, small.search())
    with jax.set_mesh(any_mesh):
        events = jax.device_put(events, jax.P("device"))
        assert_equal_trees(find(events, on(any_mesh, shard_over)), alone)


def test_the_table_is_divided_and_the_single_stages_still_see_all_of_it(any_mesh):
    search, alone = on(any_mesh, "vertices"), small.search()
    assert {part.data.shape for part in search._table.addressable_shards} == {(300, 64)}
    np.testing.assert_array_equal(search.flight_times, alone.flight_times)
    hits, bins = trigger.as_hits(*small.data()), {"first_bin": 0, "num_bins": 50}
    for stage in (trigger.time_bins, functools.partial(trigger.histogram, **bins)):
        np.testing.assert_array_equal(stage(hits, search), stage(hits, alone))


def test_a_plain_stream_ignores_the_mesh_that_is_set(mesh):
    pmt, time = small.data(duration=6000, num_events=4)
    expected = small.rows(trigger.find_triggers(trigger.as_hits(pmt, time), small.search()))
    with jax.set_mesh(mesh):
        stream, order = trigger.Stream(on(None, "vertices")), np.argsort(time)
        assert small.rows(stream.push(pmt[order], time[order]) + stream.flush()) == expected


def test_mistakes_are_named(mesh):
    with pytest.raises(ValueError, match="make a new Search for mesh"):
        small.search().replace(mesh=mesh)
    with pytest.raises(ValueError, match="shard_over must be one of 'vertices', 'time'"):
        on(mesh, "hits")
    with pytest.raises(ValueError, match="mesh must be a Mesh, got int"):
        on(4, "time")
