import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from tests import reference

GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 2, ports=(0, 1), start_prb=5, n_id=3)


@pytest.fixture(scope="module")
def grids():
    """Three slots whose allocation is the middle of PRBs 4 to 7."""
    channels = nr.TdlChannel("TDL-B", np.array([30e-9, 100e-9, 400e-9]), doppler=150)
    slots = nr.simulate_slot(jax.random.key(0), GROUP, channels, num_antennas=2, snr_db=15)
    return np.pad(slots.rx_grid, [(0, 0)] * 3 + [(12, 12)], constant_values=np.nan)


def estimate(rx_grid, group=GROUP, spacing=30e3, implementation="auto"):
    return nr.estimate_adaptive(rx_grid, group, spacing, 4, implementation=implementation)


@pytest.fixture(scope="module")
def expected(grids):
    return jax.device_get(estimate(grids, implementation="xla"))


def test_each_entry_of_a_batch_is_treated_alone(grids, expected):
    assert expected.h.shape == (3, 2, 2, 14, 24)
    assert expected.error_var.shape == (3, 1, 2, 14, 24)
    assert expected.valid.all()
    others = np.stack([np.full_like(grids[0], np.nan), grids[1], 1e6 * grids[0]])
    result = estimate(others, implementation="xla")
    assert np.isnan(result.h[0]).all()
    assert reference.error_db(result.h[1], expected.h[1]) < -80


@pytest.mark.thorough
def test_the_kernel_gives_the_same_estimate(run_kernel, grids, expected):
    result = run_kernel(estimate, grids[1], implementation="pallas")
    assert reference.error_db(result.h, expected.h[1]) < -55
    np.testing.assert_allclose(result.error_var, expected.error_var[1], rtol=0.02)


@pytest.mark.parametrize("scale", [1e-15, 3e-4, 32767, 1e15])
def test_the_scale_of_the_input_does_not_matter(grids, expected, scale):
    result = jax.device_get(estimate(grids * np.float32(scale), implementation="xla"))
    assert reference.error_db(result.h / scale, expected.h) < -60
    np.testing.assert_allclose(result.noise_var / scale**2, expected.noise_var, rtol=1e-2)
    np.testing.assert_allclose(result.doppler, expected.doppler, rtol=1e-2)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_estimate_keeps_a_range_that_its_variances_lack(grids, expected, scale):
    result = jax.device_get(estimate(grids * np.float32(scale), implementation="xla"))
    assert reference.error_db(result.h / scale, expected.h) < -60


def test_the_spacing_only_gives_units(grids, expected):
    result = estimate(grids, spacing=15e3, implementation="xla")
    np.testing.assert_array_equal(result.h, expected.h)
    np.testing.assert_allclose(result.delay, 2 * expected.delay, rtol=1e-5)
    np.testing.assert_allclose(result.doppler, expected.doppler / 2, rtol=1e-5)


def test_silence_gives_zeros(grids):
    result = jax.device_get(estimate(np.zeros_like(grids), implementation="xla"))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
    assert not result.h.any()
    assert not result.noise_var.any()


def test_a_slot_without_noise_is_recovered():
    h = nr.sample_channel(
        jax.random.split(jax.random.key(1), 3), GROUP, nr.TdlChannel("TDL-A30"), num_antennas=2
    )
    rx_grid = nr.apply_channel(jax.random.key(0), nr.dmrs_grid(GROUP), h, 200)
    result = estimate(np.pad(rx_grid, [(0, 0)] * 3 + [(12, 12)]), implementation="xla")
    assert reference.error_db(result.h, h) < -50


def test_a_traced_allocation_outside_the_grid_is_flagged(grids):
    moved = GROUP.replace(start_prb=7)
    with pytest.raises(ValueError, match="leaves rx_grid"):
        estimate(grids, moved)
    result = jax.jit(estimate)(np.nan_to_num(grids), moved)
    assert not result.valid.any()
    assert all(np.isnan(x).all() for x in jax.tree.leaves(result) if x.dtype != bool)


@pytest.mark.slow
def test_the_gradient_agrees_with_differences(grids):
    grid, direction = np.nan_to_num(grids[1]), reference.noise(grids[1].shape).astype(np.complex64)
    weights = reference.noise((2, 2, 14, 24), seed=1).astype(np.complex64)

    @jax.jit
    @jax.value_and_grad
    def loss(rx_grid):
        result = estimate(rx_grid)
        return jnp.sum(result.h * weights).real + 100 * result.noise_var

    step = 2e-3
    difference = (loss(grid + step * direction)[0] - loss(grid - step * direction)[0]) / (2 * step)
    assert np.sum(loss(grid)[1] * direction).real == pytest.approx(float(difference), rel=0.03)
    assert np.isfinite(loss(np.zeros_like(grid))[1]).all()


@pytest.mark.slow
def test_it_runs_under_shard_map(grids):
    group = GROUP.replace(layers_per_ue=(1, 1))
    mesh, split = jax.sharding.Mesh(jax.devices()[:1], "slot"), jax.P("slot")
    sharded = jax.shard_map(
        lambda x: estimate(x, group), mesh=mesh, in_specs=split, out_specs=split
    )
    assert reference.error_db(jax.jit(sharded)(grids).h, estimate(grids, group).h) < -60


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"subcarrier_spacing": 30}, "subcarrier_spacing"),
        ({"implementation": "cuda"}, "implementation"),
        ({"rx_grid": np.ones((2, 48, 14), np.complex64)}, "order of its axes"),
        ({"grid_start_prb": 0}, "leaves rx_grid"),
    ],
)
def test_a_mistake_is_named(grids, change, message):
    with pytest.raises(ValueError, match=message):
        nr.estimate_adaptive(**{"rx_grid": grids, "group": GROUP, "grid_start_prb": 4} | change)
