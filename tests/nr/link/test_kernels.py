"""The receiver's kernels against its XLA version, from the grid to the LLRs."""

import jax
import numpy as np
import pytest

from jaxphy import nr
from tests.nr.link import slots
from tests.reference import error_db

TWO, DOUBLE = nr.Dmrs((2, 11)), nr.Dmrs((2, 3, 10, 11), 2, 2)
thorough = pytest.mark.thorough


def measured(receive, rx_grid, described, **options):
    result = receive(rx_grid, described, **options)
    return result.llr, result.noise_var, result.signal


def assert_same(found, expected):
    (llr, noise_var, signal), (own_llr, own_noise_var, own_signal) = found, expected
    for each, own in zip(jax.tree.leaves(llr), jax.tree.leaves(own_llr), strict=True):
        assert error_db(each, own) < -50
    np.testing.assert_allclose(noise_var, own_noise_var, rtol=5e-3)
    np.testing.assert_allclose(signal.rsrp, own_signal.rsrp, rtol=1e-3)
    np.testing.assert_allclose(signal.frequency_offset, own_signal.frequency_offset, atol=0.1)
    np.testing.assert_allclose(signal.timing_advance, own_signal.timing_advance, atol=1e-10)


def as_pairs(rx_grid):
    return np.stack([rx_grid.real, rx_grid.imag], axis=-1).astype(np.float16)


@pytest.mark.parametrize(
    ("dmrs", "layers", "num_antennas", "options"),
    [
        (TWO, (2, 1), 4, {}),
        pytest.param(nr.Dmrs((1, 5, 10), 1, 1, 1), (2,), 6, {"equalizer": "irc"}, marks=thorough),
        pytest.param(DOUBLE, (3, 2), 7, {"equalizer": "zf", "demapper": "maxlog"}, marks=thorough),
        pytest.param(nr.Dmrs((3,)), (1,), 1, {"estimator": "true"}, marks=thorough),
    ],
)
def test_a_batch_of_groups(run_kernel, dmrs, layers, num_antennas, options):
    ports = (0, 1, 6, 2, 8)[: sum(layers)] if dmrs.length == 2 else range(sum(layers))
    span = {"start_symbol": 1, "num_symbols": 12}
    group = nr.UeGroup(dmrs, 3, **span, layers_per_ue=layers, ports=ports, n_id=[[5], [9]])
    pusch = nr.Pusch(group, (22, 3)[: len(layers)], mcs_table="qam256")
    sent = nr.transmit(nr.random_bits(jax.random.split(jax.random.key(0), 2), pusch), pusch)
    rx_grid, h = slots.through_channel(sent, num_antennas, snr_db=15.0)
    options = options | ({"estimator": h} if "estimator" in options else {})

    def run(implementation):
        return lambda x: measured(nr.receive, x, pusch, implementation=implementation, **options)

    assert_same(run_kernel(run("pallas"), as_pairs(rx_grid)), run("xla")(as_pairs(rx_grid)))


@thorough
def test_a_schedule(run_kernel):
    rng = np.random.default_rng(3)
    puschs, cells = slots.random_slot(rng, 2, 12, per_cell=2, max_layers=2)
    schedule = nr.Schedule.from_pusch(puschs, cells, max_groups=8, max_layers=2, max_total_prb=48)
    sent = nr.transmit_schedule(slots.random_blocks(rng, puschs), schedule, 12, num_cells=2)
    rx_grid, _ = slots.through_channel(sent, 2, snr_db=15.0)

    def run(implementation):
        return lambda *x: measured(nr.receive_schedule, *x, implementation=implementation)

    assert_same(run_kernel(run("pallas"), rx_grid, schedule), run("xla")(rx_grid, schedule))
