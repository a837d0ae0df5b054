"""Calls that between them launch every kernel, at the sizes that take most shared memory.

Each gives a function and its arguments, of which only the shapes matter.
"""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import workloads
from jaxphy import cuckoo, fixed, nr, trigger
from jaxphy.nr.adaptive.factored import Factored, add_up
from jaxphy.nr.adaptive.inverse import invert
from jaxphy.nr.adaptive.products import times_real
from jaxphy.nr.adaptive.waves import Waves
from jaxphy.nr.control import codes
from jaxphy.nr.detection.kernel import detect_with_kernel
from jaxphy.nr.detection.scene import Scene
from jaxphy.nr.grid.dmrs import COMBS
from jaxphy.nr.measurement.residual import measure_residual
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.geometry import Placed, Slot
from jaxphy.nr.tracking.follow import follow_smoothly
from pallas_kernels import gpus, launch

GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 52, ports=(0, 1, 2, 3))


def shape(dtype, *sizes):
    return jax.ShapeDtypeStruct(sizes, dtype)


def grid(*batch, num_prb=52):
    return shape(np.complex64, *batch, 4, 14, 12 * num_prb)


def filters():
    return jax.eval_shape(nr.design_filters)


def estimator_benchmark():
    groups = GROUP.replace(num_prb=273, slot_number=np.zeros(64, int))
    return workloads.estimator("tracked", "auto"), grid(64, num_prb=273), groups, filters()


def default_estimator():
    groups = GROUP.replace(num_prb=273, slot_number=np.zeros(64, int))
    return nr.estimate_channel, grid(64, num_prb=273), groups


def lone_layer():
    group = GROUP.replace(ports=(0,))
    return lambda rx_grid, filters: nr.estimate_channel(rx_grid, group, filters), grid(), filters()


def gradient():
    def total(filters, rx_grid):
        return nr.estimate_channel(rx_grid, GROUP, filters, delay="fixed").h.real.sum()

    return jax.grad(total), filters(), shape(np.float16, *grid().shape, 2)


def schedule():
    def both(rx_grid, schedule, filters):
        return [nr.estimate_schedule(rx_grid, schedule, given) for given in (None, filters)]

    return both, grid(1), nr.Schedule.from_groups([GROUP]), filters()


def inverse():
    return lambda matrices: invert(matrices, "auto"), shape(np.float32, 8, 128, 128)


def taps():
    def call(delays, gains, matrices, sent, timing):
        waves = Waves.of("auto", COMBS[1], 275, delays, 0.0)
        terms = waves.add_up(times_real(gains, matrices, "auto")).reshape(-1, 1650)
        groups, rows = np.zeros((2, 2), np.int32), np.zeros((2, 2, 8, 2), np.int32)
        heard = pilots.send(sent, timing, groups, rows, np.zeros((2, 1, 1650), np.int32), terms)
        modes = pilots.despread(sent, timing, groups, np.ones(1650, np.float32), heard)
        slopes = waves.match_with_slope(modes).reshape(-1, 128)
        weights, errors = gains[0, 0, :28, :16].reshape(2, 8, 14, 2), jnp.zeros((8, 2, 120))
        return add_up("auto", [Factored(slopes, rows[0], weights, errors, None, None)] * 2)

    from pallas_kernels.taps import pilots

    sizes = (2, 2, 32, 128), (2, 4, 2, 1, 1650), (2, 2, 4, 2)
    gains, sent, timing = (shape(np.complex64, *x) for x in sizes)
    return call, shape(np.float32, 2, 128), gains, shape(np.float32, 2, 1, 128, 128), sent, timing


def equalizer():
    return nr.equalize, grid(), shape(np.complex64, 4, 4, *grid().shape[1:]), np.float32(0.1)


def receiver():
    """The kernels between the estimator's and the decoder's, for a schedule."""

    def detect(rx_grid, h, schedule):
        slot = Slot.of(Placed(schedule, jnp.zeros(1, jnp.int32), 1, 52))
        zeros = jnp.zeros(slot.rows.ports.shape, jnp.float32)
        channel, *_ = follow_smoothly("pallas", slot, h, h.real[0, :, 0], zeros, zeros, turns=True)
        power = measure_residual("pallas", slot, rx_grid, channel, zeros).power[:, 0]
        codewords = Codewords(*[slot.rows.ports] * 3, orders=(2, 4, 6, 8), length=1024)
        choices = {"zero_forcing": False, "exact": True, "dtype": jnp.bfloat16}
        return detect_with_kernel(slot, Scene(rx_grid, channel, power, None), codewords, **choices)

    schedule = nr.Schedule.from_pusch([nr.Pusch(GROUP, 4)], max_groups=2, max_total_prb=52)
    return detect, grid(1), shape(np.complex64, 4, 4, 2, 12 * 52), schedule


def decoder():
    """With the pool in a loop's stacked results, where XLA would run the kernel twice."""
    block, room = nr.TransportBlock(24, 288, 2, 0.1), {"max_bits": 64, "max_coded_bits": 288}
    table = nr.BlockTable.from_blocks([block], process=0, max_blocks=1, **room)

    def combine(pool, llrs):
        return jax.lax.scan(lambda pool, x: (nr.decode_table(x, table, pool).pool,) * 2, pool, llrs)

    return combine, nr.SoftPool.create(64, 24), shape(np.float32, 2, 288)


def polar():
    def decode(llr, words):
        return codes.decode_words(lambda llr, *index: llr[index], llr, words, 1706)

    return decode, shape(np.float32, 4, 4096), codes.ControlWords(*[shape(np.int32, 4)] * 3)


def ofdm():
    carrier = nr.Carrier(30e3, num_prb=273, fft_size=4096)
    return lambda x: nr.ofdm_demodulate(x, carrier), shape(np.int16, carrier.num_samples(), 2)


def fft():
    return fixed.fft, shape(np.int16, 8, 4096, 2)


def vertex_trigger():
    detector = trigger.toy_detector(num_pmts=300)
    search = trigger.Search(detector, trigger.cylindrical_grid(detector, 500))
    bins = {"first_bin": 0, "num_bins": 2**14}

    def find(hits, search):
        methods = None, trigger.Directions(), trigger.Cone()
        best = [trigger.best_vertices(hits, search, method=x, **bins) for x in methods]
        return best, trigger.histogram(hits, search, **bins)

    return find, trigger.as_hits(np.arange(300), np.arange(300)), search


def cuckoo_filter():
    def update(table, keys):
        table, is_new = cuckoo.insert_unique(table, keys)
        table, removed = cuckoo.delete(table, keys, is_new)
        return table, removed, cuckoo.count(table, keys)

    # Keys are sorted only for a table that outgrows the L2 cache.
    table = jax.eval_shape(lambda: cuckoo.create(2**25))
    return update, table, jax.eval_shape(cuckoo.Keys, shape(np.uint32, 2**22))


def demo():
    def estimate(rx_grid, filters):
        modes = ("fixed", "tracked")
        estimates = [nr.estimate_channel(rx_grid, GROUP, filters, delay=mode) for mode in modes]
        return estimates, nr.estimate_adaptive(rx_grid, GROUP)

    return estimate, grid(), filters()


def _faulty(body, shared_words):
    def call(x):
        shared = [shape(np.int32, shared_words)]
        return launch.run(
            body, [x], [shape(np.int32, 128)], num_blocks=1, shared=shared, name="faulty"
        )

    return call, shape(np.int32, 128)


def hopper_only():
    return _faulty(lambda *_: gpus.mosaic().commit_smem(), shared_words=1)


def too_much_shared_memory():
    return _faulty(lambda *_: None, shared_words=100 * 256)


EVERY_KERNEL = [
    estimator_benchmark,
    default_estimator,
    lone_layer,
    gradient,
    schedule,
    inverse,
    taps,
    equalizer,
    receiver,
    decoder,
    polar,
    ofdm,
    fft,
    vertex_trigger,
    cuckoo_filter,
]
