"""The estimate's values. `run` repeats a test for XLA, the interpreter and the GPU."""

import jax
import numpy as np
import pytest

from jaxphy import nr
from pallas_kernels import gpus
from tests import reference, vectors
from tests.reference import error_db

SINGLE, DOUBLE = nr.Dmrs((2, 11)), nr.Dmrs((2, 3), length=2)
GROUP = nr.UeGroup(SINGLE, 5, ports=(1, 2), start_prb=2, slot_number=3, n_id=41)
GRID, _ = reference.received_slot(GROUP, num_antennas=2, num_grid_prb=8)


def both_delays(run, *arguments, **options):
    def estimate(*arguments):
        return {d: run.estimate(*arguments, delay=d, **options) for d in ("fixed", "tracked")}

    return run(estimate, *arguments).items()


def cuphy_cases():
    """One case for each filter bank is enough for a quick run of the interpreter."""
    marks = dict.fromkeys((2, 7, 10), ()) | dict.fromkeys((5, 8, 11, 12, 13), pytest.mark.repeats)
    for index, name in enumerate(vectors.CUPHY_CASES):
        yield pytest.param(name, marks=marks.get(index, pytest.mark.thorough))


@pytest.mark.parametrize("name", list(cuphy_cases()))
def test_estimate_matches_cuphy(run, filters, name):
    arrays, group = vectors.cuphy_case(name)
    for delay, estimate in both_delays(run, arrays["rx_grid"], group, filters):
        assert estimate.h.dtype == np.complex64
        assert error_db(estimate.h, arrays[f"h_{delay}_delay"]) < -90
        assert estimate.valid


@pytest.mark.parametrize(
    ("dmrs", "num_prb", "ports", "num_antennas"),
    [
        (nr.Dmrs((2, 3), 2, 2, 3), 5, range(12), 1),
        (nr.Dmrs((0, 3, 6, 9), 1, 2, 1), 8, (1,), 3),
        pytest.param(nr.Dmrs((4,), 1, 2, 2), 1, (3, 0), 2, marks=pytest.mark.thorough),
        pytest.param(nr.Dmrs((3,)), 2, (2,), 64, marks=pytest.mark.thorough),
        pytest.param(nr.Dmrs((3,)), 275, (3,), 1, marks=pytest.mark.thorough),
    ],
)
def test_other_shapes_match_the_float64_reference(run, dmrs, num_prb, ports, num_antennas):
    n_id = 1000 + np.arange(len(ports)) // 2
    group = nr.UeGroup(dmrs, num_prb, ports=ports, start_prb=2001, n_id=n_id, n_scid=n_id % 2)
    grid, _ = reference.received_slot(group, num_antennas, num_prb + 1, grid_start_prb=2000)
    filters = nr.design_filters(config_type=dmrs.config_type)
    estimate = run(run.estimate, grid, group, filters, grid_start_prb=2000)
    assert error_db(estimate.h, reference.estimate(grid, group, grid_start_prb=2000)) < -90


@pytest.mark.parametrize(("num_prb", "num_antennas"), [(21, 12), (8, 3)])
def test_on_a_full_device_warps_walk_over_antennas(
    run_kernel, filters, monkeypatch, num_prb, num_antennas
):
    # One block fills this GPU. No other test has these sizes, so nothing is compiled already.
    monkeypatch.setattr(gpus.Gpu, "resident_blocks", lambda *_: 1)
    group = nr.UeGroup(DOUBLE, num_prb, ports=(6, 1))
    grid, _ = reference.received_slot(group, num_antennas, num_prb)
    estimate = run_kernel(run_kernel.estimate, grid, group, filters)
    assert error_db(estimate.h, reference.estimate(grid, group)) < -90


@pytest.mark.parametrize("config_type", [1, 2])
def test_estimate_recovers_a_late_channel_and_its_delay(config_type):
    dmrs = nr.Dmrs((2, 3), 2, config_type, config_type + 1)
    group = nr.UeGroup(dmrs, 26, ports=range(4 + 4 * config_type))
    grid, channel = reference.received_slot(group, 4, 26, late=1.2e-6)
    estimate = nr.estimate_channel(grid, group, nr.design_filters(config_type=config_type))
    assert error_db(estimate.h[:, :, 0], channel) < -35
    assert float(estimate.delay) == pytest.approx(1.45e-6, abs=0.05e-6)


@pytest.mark.thorough
@pytest.mark.parametrize(("config_type", "num_prb"), [(1, 2), (1, 7), (1, 12), (2, 7)])
def test_own_coefficients_are_used_as_given(run, config_type, num_prb):
    # Unrelated filters tell which cluster owns each PRB; designed ones agree where they overlap.
    tables = {
        name: reference.noise(table.shape, seed) if "seq" in name else np.cos(1e6 * table + seed)
        for seed, (name, table) in enumerate(reference.design(config_type).items())
    }
    group = nr.UeGroup(nr.Dmrs((2,), 1, config_type), num_prb, ports=(0, 3))
    grid = reference.noise((1, 14, 12 * num_prb))
    filters = nr.Filters(**tables, config_type=config_type)
    estimate = run(run.estimate, grid, group, filters, delay="fixed")
    assert error_db(estimate.h, reference.estimate(grid, group, "fixed", tables)) < -90


def test_any_scale_and_silence_and_nan_stay_in_their_entry(run, filters):
    scales = np.float32([1, 1e-9, 1e9, 1e-30, 1e30])
    grids = np.stack([*(scale * GRID for scale in scales), 0 * GRID, GRID])
    grids[-1, 0, 2, 24] = np.nan
    grids[0, :, 3], grids[0, :, 2, :24], grids[0, :, 2, 84:] = np.nan, np.inf, np.nan  # not read
    slope = reference.tracked_slope(reference.least_squares(GRID, GROUP), 1)
    for delay, estimate in both_delays(run, grids, GROUP, filters):
        expected = reference.estimate(GRID, GROUP, delay)
        for scale, h in zip(scales, estimate.h, strict=False):
            assert error_db(h, float(scale) * expected) < -90
        seconds = {"fixed": 0.4375e-6, "tracked": slope / 30e3}[delay]
        np.testing.assert_allclose(estimate.delay[:5], seconds, rtol=1e-5)
        assert not estimate.h[5].any()
        assert estimate.delay[5] == (0 if delay == "tracked" else estimate.delay[0])
        assert np.isnan(estimate.h[6]).any()


@pytest.mark.thorough
def test_half_precision_pairs_are_accepted(run, filters):
    pairs = np.stack([GRID.real, GRID.imag], axis=-1).astype(np.float16)
    pairs = np.stack([pairs[::-1], pairs])
    rounded = pairs[1, ..., 0].astype(float) + 1j * pairs[1, ..., 1].astype(float)
    estimate = run(run.estimate, pairs, GROUP, filters)
    assert error_db(estimate.h[1], reference.estimate(rounded, GROUP)) < -90


@pytest.mark.smoke
def test_vmap_gives_each_group_its_own_schedule(run, filters):
    groups = [
        nr.UeGroup(
            DOUBLE, 5, ports=ports, start_prb=i, slot_number=7 * i, n_id=(i, 99), n_scid=i % 2
        )
        for i, ports in enumerate([(0, 1), (7, 2), (5, 5)])
    ]
    grids = np.stack([reference.received_slot(g, 2, 8, seed=i)[0] for i, g in enumerate(groups)])
    estimate = run(jax.vmap(run.estimate, (0, 0, None)), grids, nr.stack_groups(groups), filters)
    for grid, group, h in zip(grids, groups, estimate.h, strict=True):
        assert error_db(h, reference.estimate(grid, group)) < -90


@pytest.mark.thorough
def test_leading_axes_of_grid_group_and_filters_broadcast(run):
    grids = np.stack([GRID, GRID[::-1]])[:, None, None]
    groups = [GROUP, GROUP.replace(start_prb=0)]
    widths = np.array([[1e-6], [2e-6]])
    filters = nr.design_filters(delay_width=widths)
    estimate = run(run.estimate, grids, nr.stack_groups(groups), filters, delay="fixed")
    assert estimate.delay.shape == estimate.valid.shape == (2, 2, 2)
    for i, j, k in np.ndindex(2, 2, 2):
        tables = reference.design(width=widths[j, 0])
        expected = reference.estimate(grids[i, 0, 0], groups[k], "fixed", tables)
        assert error_db(estimate.h[i, j, k], expected) < -90


def test_a_bad_traced_schedule_is_flagged(run, filters):
    good = {"start_prb": 2, "origin": 0, "port": 2, "slot_number": 3, "n_id": 41, "n_scid": 0}
    faults = [
        {},
        *({"start_prb": value} for value in (4, -1, 2**31 - 1, -(2**31))),
        *({"origin": value} for value in (3, -1, -(2**31), 2**31 - 1)),
        *({"port": value} for value in (1, 4, 18, -1)),
        {"start_prb": 2470, "origin": 2470},
        {"slot_number": 640},
        {"n_id": 65536},
        {"n_scid": -1},
    ]
    columns = {key: np.int32([(good | fault)[key] for fault in faults]) for key in good}

    def estimate(row):
        origin, port = row.pop("origin"), row.pop("port")
        group = nr.UeGroup(SINGLE, 5, ports=[1, port], **row)
        return run.estimate(GRID[:1], group, filters, grid_start_prb=origin)

    result = run(jax.vmap(estimate), columns)
    assert result.valid.tolist() == [True] + [False] * (len(faults) - 1)
    assert error_db(result.h[0], reference.estimate(GRID[:1], GROUP)) < -90
    assert np.isnan(result.h[1:]).all()
    assert np.isnan(result.delay[1:]).all()


@pytest.mark.thorough
def test_x64_changes_nothing(run):
    grid, _ = reference.received_slot(GROUP, num_antennas=5, num_grid_prb=8)
    with jax.enable_x64(True):
        estimate = run(run.estimate, grid.astype(complex), GROUP, nr.design_filters())
    assert (estimate.h.dtype, estimate.delay.dtype) == (np.complex64, np.float32)
    assert error_db(estimate.h, reference.estimate(grid, GROUP)) < -90


def test_a_traced_64_bit_start_does_not_wrap_into_the_grid(filters):
    def is_valid(start_prb):
        return nr.estimate_channel(GRID, GROUP.replace(start_prb=start_prb), filters).valid

    with jax.enable_x64(True):
        assert jax.vmap(is_valid)(np.array([2, 2**32 + 2])).tolist() == [True, False]


def test_an_empty_batch_gives_an_empty_estimate(filters):
    assert nr.estimate_channel(GRID[None][:0], GROUP, filters).h.shape == (0, 2, 2, 2, 60)


def test_least_squares_matches_the_reference():
    group = nr.UeGroup(DOUBLE, 3, ports=(1, 6), start_prb=6, n_id=9)
    grid = reference.noise((2, 3, 14, 60))
    z = nr.estimate_least_squares(grid, group, grid_start_prb=5)
    assert error_db(z[1], reference.least_squares(grid[1], group, grid_start_prb=5)) < -120
    outside = jax.jit(lambda prb: nr.estimate_least_squares(grid, group, grid_start_prb=prb))(0)
    assert np.isnan(outside).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rx_grid": GRID[..., :72]}, r"PRBs 2\.\.6, leaves rx_grid, which holds PRBs 0\.\.5"),
        ({"grid_start_prb": 3}, "leaves rx_grid"),
        ({"rx_grid": GRID[..., :48]}, "needs 60 subcarriers"),
        ({"rx_grid": GRID.T}, "order of its axes"),
        ({"rx_grid": GRID[:, :12]}, "order of its axes"),
        ({"rx_grid": GRID[0]}, "antenna, symbol, subcarrier"),
        ({"rx_grid": GRID.real}, "must be complex"),
        ({"rx_grid": None}, "rx_grid must hold numbers"),
        ({"group": [GROUP]}, "stack_groups"),
        ({"rx_grid": np.stack([GRID] * 3), "group": nr.stack_groups([GROUP] * 2)}, "broadcast"),
        ({"group": GROUP.replace(dmrs=SINGLE.replace(config_type=2))}, "config_type=2"),
        ({"filters": "mmse"}, "design_filters"),
        ({"delay": "auto"}, "'tracked', 'fixed'"),
        ({"implementation": "cuda"}, "'auto', 'xla', 'pallas'"),
    ],
)
def test_bad_arguments_are_refused(filters, changes, message):
    with pytest.raises(ValueError, match=message):
        nr.estimate_channel(**({"rx_grid": GRID, "group": GROUP, "filters": filters} | changes))
