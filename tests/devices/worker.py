"""One of two processes with two devices each: `python -m tests.devices.worker ADDRESS INDEX DIR`.

It checks each system on the mesh of both against the same work on one device of its own.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import optax
from jax.experimental import multihost_utils

from jaxphy import cuckoo, nr, trigger
from tests import reference
from tests.compiler_settings import set_up_child
from tests.cuckoo import model
from tests.trigger import small


def from_own_half(tree, mesh):
    """Each process brings only its own entries."""
    sharding = jax.NamedSharding(mesh, jax.P("device"))

    def place(x):
        own = np.split(np.asarray(x), 2)[jax.process_index()]
        return jax.make_array_from_process_local_data(sharding, own)

    return jax.tree.map(place, tree)


def check_link(mesh, _):
    group, key = nr.UeGroup(nr.Dmrs((2, 11)), 1), jax.random.key(0)
    channel, filters = nr.TdlChannel("TDL-A", 100e-9), nr.design_filters()

    def example(key):
        return nr.simulate_slot(key, group, channel, num_antennas=2, snr_db=5.0)

    batch = example(jax.random.split(key, 4)).rx_grid, nr.stack_groups([group] * 4)
    estimate = nr.estimate_channel(*from_own_half(batch, mesh), filters)
    assert "complex64" in repr(estimate)
    h = multihost_utils.process_allgather(estimate.h, tiled=True)
    assert reference.error_db(h, nr.estimate_channel(*batch, filters).h) < -60

    def train(mesh):
        options = {"num_steps": 2, "optimizer": optax.sgd(1e-3), "progress": False}
        return nr.train_filters(
            key, nr.LearnedFilters(filters), example, group, mesh=mesh, **options
        )

    np.testing.assert_allclose(train(mesh), train(None), atol=1e-3)

    limits = {"max_slots": 6, "mesh": mesh, "progress": False}
    curves = nr.simulate_bler(key, nr.Pusch(group, 2), channel, [-25, 30], "mmse", **limits)
    assert curves.num_errors.ravel().tolist() == [6, 0]


def check_trigger(mesh, _):
    pmt, time = small.data(duration=6000, num_events=4)
    expected = small.rows(trigger.find_triggers(trigger.as_hits(pmt, time), small.search()))
    assert expected

    def search(way):
        return trigger.Search(small.search().detector, small.grid(), mesh=mesh, shard_over=way)

    assert small.rows(trigger.find_triggers(trigger.as_hits(pmt, time), search("time"))) == expected
    stream, order = trigger.Stream(search("vertices")), np.argsort(time)
    assert small.rows(stream.push(pmt[order], time[order]) + stream.flush()) == expected


def check_cuckoo(mesh, folder):
    values = np.random.default_rng(0).integers(0, 300, 800, dtype=np.uint64)
    keys, expected = cuckoo.as_keys(values), model.first_copies(values, np.ones(800, bool))
    empty = cuckoo.create(300, tag_bits=32, mesh=mesh)
    table, is_new = cuckoo.insert_unique(empty, from_own_half(keys, mesh))
    np.testing.assert_array_equal(is_new, expected)
    assert table.num_stored == expected.sum()
    assert "capacity=300" in repr(table)

    cuckoo.save(folder / "seen", table)
    assert cuckoo.contains(cuckoo.load(folder / "seen", mesh=mesh), keys).all()


if __name__ == "__main__":
    address, index, folder = sys.argv[1:]
    jax.distributed.initialize(address, 2, int(index), coordinator_bind_address=address)
    set_up_child()
    mesh = jax.sharding.Mesh(jax.devices(), "device", (jax.sharding.AxisType.Explicit,))
    assert (jax.process_count(), jax.local_device_count(), mesh.size) == (2, 2, 4)
    for check in (check_cuckoo, check_trigger, check_link):
        check(mesh, Path(folder))
        print(check.__name__, flush=True)
