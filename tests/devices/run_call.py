"""For `tools/sanitize`: run one call's kernels on the GPU, or with no name, list the calls."""

import functools
import sys

import jax
import numpy as np

from jaxphy import cuckoo, nr
from pallas_kernels.cuckoo_filter import sorting
from tests.devices.calls import CALLS, WITH_KERNELS, Call
from tests.nr.coding import links
from tests.nr.link import slots


def sorted_batch():
    sorting._LARGEST_CACHED_TABLE = 0  # Otherwise only a large table's keys are sorted.
    return cuckoo.create(2300), cuckoo.as_keys(np.arange(2501))


def mixed_retransmission():
    """Some words have passed, and the others combine."""
    blocks, versions, variances = zip(*links.MIX, strict=True)
    table = links.table_of(blocks, rv=versions, process=range(len(blocks)), retransmission=True)
    llr = links.noisy_rows(links.random_bits(blocks), table, variances)
    pool = nr.SoftPool.create(len(blocks), 9224)
    return (
        llr,
        table,
        nr.decode_table(llr, table, pool, num_iterations=3, implementation="xla").pool,
    )


def random_slot():
    rng = np.random.default_rng(0)
    puschs, cells = slots.random_slot(rng, num_cells=2, num_prb=21, per_cell=3, max_layers=2)
    schedule = nr.Schedule.from_pusch(puschs, cells, max_groups=12, max_layers=2)
    sent = nr.transmit_schedule(slots.random_blocks(rng, puschs), schedule, 21, num_cells=2)
    return slots.through_channel(sent, 2, 30.0)[0], schedule


def repeated_keys():
    """They fill the stash, and then overflow."""
    return cuckoo.create(2300), cuckoo.as_keys(np.arange(4000) // 40)


def spill(way, table, keys):
    table, _ = cuckoo.insert(table, keys, **way)
    table, removed = cuckoo.delete(table, keys[:2000], **way)
    return removed, cuckoo.contains(table, keys, **way), cuckoo.count(table, keys, **way)


CHECKED = {name: CALLS[name] for name in WITH_KERNELS}
CHECKED["table"] = Call(lambda way, *x: nr.decode_table(*x, **way), mixed_retransmission)
CHECKED["any_slot"] = Call(lambda way, *x: nr.receive_schedule(*x, **way).data, random_slot)
CHECKED["spilled_cuckoo"] = Call(spill, repeated_keys)
CHECKED["sorted_cuckoo"] = CALLS["cuckoo"]._replace(arguments=sorted_batch)


def run(call):
    with jax.default_device(jax.devices("cpu")[0]):
        arguments = jax.device_get(call.arguments())
    function = functools.partial(call.function, {"implementation": "pallas"})
    jax.block_until_ready(jax.jit(function)(*arguments))


if __name__ == "__main__":
    if sys.argv[1:]:
        run(CHECKED[sys.argv[1]])
    else:
        print(*CHECKED)
