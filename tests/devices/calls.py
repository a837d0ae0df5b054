"""Public calls on small batches of four, and the arguments whose first axis is the batch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxphy import cuckoo, fixed, nr, tensor, trigger
from tests.trigger import small

GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 4, ports=(0, 2))
CARRIER = nr.Carrier(30e3, num_prb=11, fft_size=256)
BINS = {"first_bin": 0, "num_bins": 420}


class Call(NamedTuple):
    function: Callable[..., Any]  # of `way`, the keyword `implementation`, and the arguments
    arguments: Callable[[], tuple]
    kernels: tuple[str, ...] = ()


def groups():
    return nr.stack_groups([GROUP.replace(n_id=i, ports=(i % 2, 2)) for i in range(4)])


def channel():
    return nr.TdlChannel("TDL-A", 100e-9, doppler=50.0)


def keys():
    return jax.random.split(jax.random.key(0), 4)


@functools.cache
def slots():
    """Grids, their groups and the bits that they carry."""
    pusch = nr.Pusch(groups(), mcs=4)
    bits = nr.random_bits(keys(), pusch)
    h = nr.sample_channel(keys(), groups(), channel(), num_antennas=2)
    return nr.apply_channel(keys(), nr.transmit(bits, pusch), h, 25.0), groups(), bits[0]


def grids_and_groups():
    return slots()[:2]


def grids_and_schedules():
    schedules = [nr.Schedule.from_groups([GROUP.replace(n_id=i)], max_groups=2) for i in range(4)]
    return slots()[0][:, None], jax.tree.map(lambda *x: jnp.stack(x), *schedules)


def samples(count):
    return lambda: (np.random.default_rng(0).integers(-9000, 9000, (4, 2, count, 2), np.int16),)


def events():
    return (trigger.stack_hits([trigger.as_hits(*small.data(seed=seed)) for seed in range(4)]),)


def filters_and_keys():
    tables = jax.tree.map(lambda x: jnp.stack([x] * 4), cuckoo.create(60))
    return tables, cuckoo.as_keys(np.random.default_rng(0).integers(0, 50, (4, 60)))


def estimate(way, rx_grid, group, filters=None):
    h = nr.estimate_channel(rx_grid, group, filters or nr.design_filters(), **way).h
    return nr.interpolate_time(h, group)


def gradient(way, rx_grid, group):
    """Each group has filters of its own, so the result has the batch's axis."""
    filters = nr.design_filters(noise_var=1e-2 + 0 * rx_grid.real[:, 0, 0, 0])
    return jax.grad(lambda f: estimate(way, rx_grid, group, f).real.sum())(filters)


def receive(way, rx_grid, group, estimator="auto"):
    result = nr.receive(rx_grid, nr.Pusch(group, mcs=4), estimator, **way)
    return result.bits, result.crc_ok, result.llr, result.noise_var


def whole_pusch(way, key, group):
    pusch = nr.Pusch(group, 4, uci=nr.Uci(2, 14), ptrs=nr.Ptrs())
    (bits,) = nr.random_bits(key, pusch)
    control = {"ack_bits": bits[..., :2], "csi1_bits": bits[..., 2:16]}
    sent = nr.transmit(bits, pusch, **control)
    h = nr.sample_channel(key, group, channel(), num_antennas=2)
    result = nr.receive(nr.apply_channel(key, sent, h, 25.0), pusch, h, **way)
    return result.bits, result.crc_ok, result.ack_bits, result.csi1_bits, result.csi1_ok


def send(_, key, group):
    pusch = nr.Pusch(group, mcs=4)
    slot = nr.simulate_slot(key, group, channel(), num_antennas=2)
    return nr.apply_channel(key, nr.transmit(nr.random_bits(key, pusch), pusch), slot.h, 10.0)


def sound(way, key, group):
    srs = nr.Srs(c_srs=0, num_ports=2, sequence_id=group.n_id[..., 0])
    rx_grid = nr.simulate_sounding(key, srs, channel(), 4, num_antennas=2, snr_db=10.0).rx_grid
    estimate = nr.estimate_srs(rx_grid, srs, **way)
    return estimate.h, nr.apply_beams(rx_grid, nr.zero_forcing_beams(estimate))


def front_end(way, x):
    grid = nr.ofdm_demodulate(x, CARRIER, **way)
    return grid, nr.ofdm_modulate(grid, CARRIER)


def arithmetic(_, x):
    descriptor = tensor.Descriptor((2, 12, 2), "int16", "abc", strides=(1, 5, 2))
    return (
        fixed.dft(x).values,
        fixed.fft_stages(x[..., :8, :]),
        fixed.requantize(x, "int8", shift=7),
        fixed.matmul(x, np.array([[3], [-2]], np.int8)),
        fixed.bfp_decompress(fixed.bfp_compress(x)),
        tensor.unpack(tensor.pack(x, descriptor), descriptor),
    )


def find(way, hits):
    found = trigger.find_triggers(hits, small.search(), max_triggers=4, **BINS, **way)
    return found, trigger.histogram(hits, small.search(), **BINS, **way)


def find_by_variants(way, hits):
    options = {"first_bin": 0, "num_bins": 120, "max_triggers": 4, **way}
    methods = trigger.Directions(), trigger.Cone()
    return [
        trigger.find_triggers(hits, small.search(), trigger.Rules(3), method=x, **options)
        for x in methods
    ]


def other_stages(_, hits):
    search = small.search()
    found = trigger.nhits(hits, search.detector, trigger.NHits(threshold=20), max_triggers=4)
    return (
        found,
        trigger.read_out(hits, found, search.detector, (-100, 100)),
        trigger.time_bins(hits, search, np.arange(2)),
        trigger.mean_positions(hits, search, np.arange(2), **BINS),
        trigger.light_vectors(hits, search.detector, search.vertices[:2]),
    )


def update(way, tables, keys):
    tables, is_new = cuckoo.insert_unique(tables, keys, **way)
    tables, _ = cuckoo.delete(tables, keys, is_new & (keys.low % 2 == 0), **way)
    return is_new, cuckoo.count(tables, keys, **way), tables.num_stored


CUCKOO_KERNELS = ("look_up_keys", "claim_cells", "settle_keys", "walk_keys", "delete_keys")
CALLS = {
    "estimate": Call(estimate, grids_and_groups, ("filter_pilots", "sum_lag_products")),
    "gradient": Call(gradient, grids_and_groups, ("correlate_pilots", "add_partial_sums")),
    "schedule": Call(
        lambda way, *x: [nr.estimate_schedule(*x, f, **way) for f in (None, nr.design_filters())],
        grids_and_schedules,
        ("design_schedule", "filter_schedule", "sum_schedule_lags"),
    ),
    "adaptive": Call(
        lambda way, *x: nr.estimate_adaptive(*x, **way).h,
        grids_and_groups,
        ("invert_matrices", "multiply_taps", "match_waves", "send_modes", "write_out_symbols"),
    ),
    "receive": Call(
        receive,
        grids_and_groups,
        ("design_filters", "follow_channel", "detect_elements", "decode_ldpc"),
    ),
    "whole": Call(whole_pusch, lambda: (keys(), groups()), ("decode_polar", "detect_elements")),
    "send": Call(send, lambda: (keys(), groups())),
    "sounding": Call(sound, lambda: (keys(), groups()), ("invert_matrices",)),
    "ofdm": Call(front_end, samples(CARRIER.num_samples()), ("ofdm_demodulate",)),
    "fft": Call(lambda way, x: fixed.fft(x, **way), samples(64), ("int16_fft",)),
    "arithmetic": Call(arithmetic, samples(12)),
    "trigger": Call(find, events, ("group_hits", "find_best_vertices", "count_hits")),
    "variants": Call(find_by_variants, events, ("find_best_directions", "find_best_cones")),
    "stages": Call(other_stages, events),
    "cuckoo": Call(update, filters_and_keys, (*CUCKOO_KERNELS, "wipe_hints", "count_keys")),
}
WITH_KERNELS = [name for name, call in CALLS.items() if call.kernels]
