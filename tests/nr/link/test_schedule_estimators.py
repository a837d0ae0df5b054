"""Estimators other than the default, on a schedule."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from tests.nr.link import slots
from tests.reference import error_db

pytestmark = pytest.mark.slow
NUM_PRB, ROOM = 30, {"max_groups": 5, "max_layers": 2, "max_total_prb": 60}
PUSCHS = [
    nr.Pusch(nr.UeGroup(nr.Dmrs((2, 11)), 27, ports=(0, 1), start_prb=2, n_id=5), 12),
    nr.Pusch(nr.UeGroup(nr.Dmrs((3,), num_cdm_groups_without_data=1), 1, num_symbols=7), 4),
]
LATE = nr.Pusch(nr.UeGroup(nr.Dmrs((7,)), 2, start_symbol=7, num_symbols=7), 4)


def send(puschs):
    schedule = nr.Schedule.from_pusch(puschs, **ROOM)
    bits = slots.random_blocks(np.random.default_rng(0), puschs)
    return (
        schedule,
        bits,
        *slots.through_channel(nr.transmit_schedule(bits, schedule, NUM_PRB), 2, 20.0),
    )


def test_with_filters_each_group_is_received_as_it_would_be_alone(filters):
    schedule, bits, rx_grid, _ = send(PUSCHS)
    result = nr.receive_schedule(rx_grid, schedule, "mmse")
    jax.tree.map(np.testing.assert_array_equal, result.unpack(), bits)
    for row, pusch in enumerate(PUSCHS):
        alone, first = nr.receive(rx_grid[0], pusch, filters), result.first_coded_bit[row]
        np.testing.assert_allclose(result.noise_var[row], alone.noise_var, rtol=3e-3)
        assert error_db(result.llr[first : first + len(alone.llr[0])], alone.llr[0]) < -50
    for same in (filters, nr.LearnedFilters(filters)):
        assert error_db(nr.receive_schedule(rx_grid, schedule, same).llr, result.llr) < -80


def test_the_default_estimator_may_come_as_a_function_or_as_its_result():
    schedule, bits, rx_grid, _ = send(PUSCHS)
    expected = nr.receive_schedule(rx_grid, schedule)
    for estimator in (nr.estimate_schedule, nr.estimate_schedule(rx_grid, schedule)):
        result = nr.receive_schedule(rx_grid, schedule, estimator)
        jax.tree.map(np.testing.assert_array_equal, result.unpack(), bits)
        np.testing.assert_allclose(result.noise_var, expected.noise_var, rtol=3e-3)
        np.testing.assert_array_equal(result.noise_trusted, expected.noise_trusted)
        assert error_db(result.h, expected.h) < -60


def test_mini_slots_on_the_same_prbs_need_an_estimate_on_every_symbol():
    schedule, bits, rx_grid, h = send(
        [*PUSCHS[::-1], LATE.replace(group=LATE.group.replace(num_prb=1))]
    )
    with pytest.raises(ValueError, match=r"group 0, .* overlaps group 2, .* one place for both"):
        nr.receive_schedule(rx_grid, schedule, "mmse")
    result = nr.receive_schedule(rx_grid, schedule, lambda *_: SimpleNamespace(h=h, noise_var=0.01))
    jax.tree.map(np.testing.assert_array_equal, result.unpack(), bits)
    np.testing.assert_allclose(result.noise_var, [0.01, 0.01, 0.01, 0, 0])


def test_traced_rows_are_flagged_in_a_batch_and_filters_get_their_gradient(filters):
    schedule, _, rx_grid, _ = send([*PUSCHS, LATE])

    def quality(scale, mcs):
        own = filters.replace(w_freq4=scale * filters.w_freq4)
        # A wrong row claims no PRBs, and so leaves its neighbour its estimate.
        changed = schedule.replace(mcs=jnp.asarray(schedule.mcs).at[2].set(mcs))
        result = nr.receive_schedule(jnp.stack([rx_grid] * 2), changed, own, implementation="xla")
        return result.equalized_sinr_db[0, 0], (result.valid[:, :3], result.crc_ok[:, :3])

    run = jax.jit(
        lambda scale, mcs: jax.jvp(lambda x: quality(x, mcs), (scale,), (scale**0,), has_aux=True)
    )
    for mcs, expected in ((4, [1, 0, 0]), (-1, [1, 1, 0])):
        np.testing.assert_array_equal(run(np.float32(1), mcs)[2], [[expected] * 2] * 2)
    (_, slope, _), (lower, *_), (upper, *_) = (run(x, 4) for x in np.float32([0.9, 0.899, 0.901]))
    np.testing.assert_allclose(slope, (upper - lower) / 2e-3, rtol=0.02)


def test_the_spacing_comes_from_the_estimate():
    schedule, _, rx_grid, _ = send(PUSCHS)
    turning = rx_grid * np.exp(2j * np.pi * 200 * 1e-3 / 14 * np.arange(14))[:, None]
    filters = nr.design_filters(15e3)

    def function(rx_grid, schedule):
        return nr.estimate_schedule(rx_grid, schedule, filters)

    by_default = nr.estimate_schedule(rx_grid, schedule, subcarrier_spacing=15e3)
    for estimator in (function, function(rx_grid, schedule), by_default):
        before, after = (
            nr.receive_schedule(x.astype(np.complex64), schedule, estimator).signal
            for x in (rx_grid, turning)
        )
        assert after.frequency_offset[0] - before.frequency_offset[0] == pytest.approx(200, abs=2)
    with pytest.raises(ValueError, match="needs subcarrier_spacing"):
        nr.receive_schedule(rx_grid, schedule, function, expected_frequency_offset=200.0)


def test_a_group_that_its_estimate_flags_is_not_valid():
    schedule, _, rx_grid, _ = send(PUSCHS)
    estimate = nr.estimate_schedule(rx_grid, schedule)
    flagged = estimate.replace(valid=estimate.valid.at[0].set(False))
    result = nr.receive_schedule(rx_grid, schedule, flagged)
    assert result.valid[:2].tolist() == result.crc_ok[:2].tolist() == [False, True]
    unflagged = nr.receive_schedule(rx_grid, schedule, estimate.replace(valid=None))
    assert unflagged.crc_ok[:2].all()


@pytest.mark.parametrize("donate", [False, True])
def test_the_pool_is_given_up_only_if_it_is_donated(donate):
    schedule, _, rx_grid, _ = send(PUSCHS)
    pool = nr.SoftPool.create(2, 20_000)
    result = nr.receive_schedule(
        rx_grid, schedule.replace(process=-1), "mmse", pool=pool, donate=donate
    )
    assert result.crc_ok[:2].all()
    assert {x.is_deleted() for x in jax.tree.leaves(pool)} == {donate}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h: h[0], r"h must be \[\.\.\., cell, antenna"),
        (lambda h: h[..., :1, :], "or have 2 in the place of 14"),
        (lambda h: (h, 0.1), "got tuple"),
        (lambda h: SimpleNamespace(h=h, noise_trusted=np.ones(2, bool)), r"flags .* \(5,\)"),
        (lambda h: SimpleNamespace(h=h, valid=np.ones(5)), "estimator's valid must hold"),
        (lambda h: SimpleNamespace(h=h, noise_var=np.ones(2)), r"noise_var .* end in \(5,\)"),
        (lambda h: SimpleNamespace(h=h, error_var=np.ones(5)), r"error_var .* end in \(5, 2\)"),
    ],
)
def test_a_result_of_another_shape_is_refused(change, message):
    schedule, _, rx_grid, h = send(PUSCHS)
    with pytest.raises(ValueError, match=message):
        nr.receive_schedule(rx_grid, schedule, lambda *_: change(h))
