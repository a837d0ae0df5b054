"""`estimate_schedule` against the NumPy model, group by group."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from pallas_kernels import gpus
from pallas_kernels.shared.schedule_table import PER_UE, Columns
from tests import reference
from tests.nr.estimation.schedules import Site

thorough, slow = pytest.mark.thorough, pytest.mark.slow
SITE = Site()
TWO = nr.Dmrs((2, 11))
# Windows of 8, 4 and 3 PRBs; neighbours; a gap; both ends of a carrier; every kind of pilot.
GROUPS = jax.device_get(
    [
        nr.UeGroup(TWO, 12, ports=(3, 0), start_prb=108, n_id=(7, 65535), slot_number=19),
        nr.UeGroup(nr.Dmrs((13,), 1, 1, 1), 7, ports=(1,), start_prb=0, n_scid=1),
        nr.UeGroup(TWO.replace(transform_precoding=True, hopping="group"), 3, start_prb=7, n_id=9),
        nr.UeGroup(nr.Dmrs((0,)), 7, ports=(2, 3), start_prb=101, prg_size=4),
    ]
)
CELLS = [1, 0, 0, 1]


@pytest.fixture(autouse=True)
def few_blocks(request, monkeypatch):
    """Each block then takes many turns, and the interpreter has few to set up."""
    if "interpreter" in request.node.name:
        small = gpus.H100._replace(num_multiprocessors=1)
        monkeypatch.setattr(gpus, "target_gpu", lambda: small)


def estimator(run, site, **options):
    return functools.partial(
        nr.estimate_schedule,
        filters=site.filters(),
        grid_start_prb=np.array(site.origins),
        implementation=run.implementation,
        **options,
    )


def check_random_schedules(run, site, delay, count, num_groups=None):
    rng, traces, estimate = np.random.default_rng(0), [], estimator(run, site, delay=delay)

    def traced(grid, schedule):
        traces.append(None)
        return estimate(grid, schedule)

    compiled = None
    for seed in range(count):
        groups, cells = site.random_groups(rng, num_groups)
        grid, schedule = site.receive(groups, cells, seed), site.schedule(groups, cells)
        compiled = compiled or run.compile(traced, grid, schedule)
        result = jax.device_get(compiled(grid, schedule))
        site.check(result, grid, groups, cells, delay)
        assert result.valid.all()
        assert not result.delay[len(groups) :].any()
    assert len(traces) == (2 if run.name == "interpreter" else 1)  # It is also traced for CUDA.


def test_every_kind_of_group_matches_the_model(run):
    grid = SITE.receive(GROUPS, CELLS)
    estimate = run(estimator(run, SITE), grid, SITE.schedule(GROUPS, CELLS))
    SITE.check(estimate, grid, GROUPS, CELLS, "tracked")
    assert estimate.subcarrier_spacing == 30e3


@slow
def test_hundreds_of_random_schedules_compile_once_and_match_the_model(run):
    site = Site(num_grid_prb=25, max_layers=4, max_positions=3, max_dmrs_length=2)
    check_random_schedules(run, site, "tracked", 6 if run.name == "interpreter" else 200)


@slow
@pytest.mark.parametrize(
    ("site", "delay"),
    [
        (Site(num_antennas=4, max_layers=4), "fixed"),
        (Site((2200,), 51, 3, 5, 12, 2, 2, config_type=2), "tracked"),
        (Site((5, 5, 0), 33, 16, 33, 3, 4, config_type=2), "fixed"),
        (Site((3,), 2, 1, 1, 1, 1), "tracked"),
    ],
    ids=["fixed", "12 layers", "4 positions", "smallest"],
)
def test_other_capacities_match_the_model(run, site, delay):
    check_random_schedules(run, site, delay, 2 if run.name == "interpreter" else 40)


@slow
@pytest.mark.parametrize("delay", [pytest.param("fixed", marks=pytest.mark.repeats), "tracked"])
def test_a_full_table_matches_the_model(run, delay):
    site = Site(tuple(range(8)), 273, 4, 192, 4)
    if run.name == "interpreter":
        site = Site((0, 7, 1), 70, 1, 192, 1, 1)
    check_random_schedules(run, site, delay, 1, num_groups=192)


@slow
def test_every_size_matches_the_model(run):
    site = Site((0,), 275, 1, 1, 2, 2)
    sizes = (8, 19, 36, 274) if run.name == "interpreter" else range(1, 276)
    rng, compiled = np.random.default_rng(1), None
    for size in sizes:
        groups = [site.random_group(rng, 275 - size, size)]
        grid, schedule = site.receive(groups, [0]), site.schedule(groups, [0])
        compiled = compiled or run.compile(estimator(run, site), grid, schedule)
        site.check(jax.device_get(compiled(grid, schedule)), grid, groups, [0], "tracked")


def with_row(run, **options):
    """Compile the estimate of `GROUPS` and a fifth row, some of whose entries are traced."""
    spare = nr.UeGroup(TWO, 5, ports=(0, 1), start_prb=12)
    schedule = jax.device_get(SITE.schedule([*GROUPS, spare], [*CELLS, 0]))
    columns = {name: getattr(schedule, name) for name in Columns._fields if name not in PER_UE}
    grid = np.nan_to_num(SITE.receive(GROUPS, CELLS))

    def estimate(columns):
        return estimator(run, SITE, **options)(grid, nr.Schedule(**columns))

    compiled = run.compile(estimate, columns)

    def change(**entries):
        changed = jax.tree.map(np.copy, columns)
        for name, value in entries.items():
            changed[name][4] = value
        return jax.device_get(compiled(changed))

    return grid, change


LOWEST, HIGHEST = -(2**31), 2**31 - 1
WITHOUT_A_PLACE = [
    {"start_prb": 16},
    {"start_prb": 8, "num_prb": 13},  # across a good group, and past the end
    {"cell": 1, "start_prb": 99},
    {"cell": 2},
    {"num_layers": 3},
    {"num_layers": 0},
    {"num_positions": 3},
    {"num_positions": 0},
    *(
        {name: value}
        for name in ("cell", "start_prb", "num_prb", "num_layers", "num_positions")
        for value in (LOWEST, -1, HIGHEST)
    ),
]
WITH_WRONG_PILOTS = [
    {"ports": (0, 4)},
    {"ports": (1, 1)},
    {"ports": (0, 2), "num_cdm_groups_without_data": 1},
    {"num_cdm_groups_without_data": 3},
    {"dmrs_positions": (2, 14)},
    {"dmrs_positions": (5, 5)},
    {"dmrs_length": 2},
    {"n_id": (0, 65536)},
    {"n_scid": (2, 0)},
    {"slot_number": 640},
    {"prg_size": 5},
    {"hopping": 1},
    {"transform_precoding": 1, "n_id": 1008},
    {"transform_precoding": 1, "hopping": 3},
    {"transform_precoding": 1, "ports": 0, "n_id": (1, 31)},
    *(
        {"transform_precoding": 1, "hopping": 1, name: value}
        for name in (
            *(
                "ports",
                "n_id",
                "n_scid",
                "dmrs_positions",
                "dmrs_length",
                "slot_number",
                "prg_size",
            ),
            *("num_cdm_groups_without_data", "transform_precoding", "hopping"),
        )
        for value in (LOWEST, HIGHEST)
    ),
]


@thorough
def test_a_wrong_row_is_flagged_and_leaves_the_others_alone(run):
    grid, change = with_row(run)
    claimed = np.zeros((2, 2, 2, 2, 240))
    claimed[0, ..., 144:204] = np.nan
    for cases, elsewhere in ((WITHOUT_A_PLACE, 0), (WITH_WRONG_PILOTS, claimed)):
        for entries in cases:
            estimate = change(**entries)
            assert estimate.valid.tolist() == [True] * 4 + [False] + [True] * 3, entries
            assert np.isnan(estimate.delay[4])
            assert not estimate.overlapping.any()
            SITE.check(estimate, grid, GROUPS, CELLS, "tracked", elsewhere)

    # Padding, and entries past those in use, may hold anything.
    assert change(num_prb=0, cell=LOWEST, start_prb=HIGHEST, ports=-1).valid.all()
    assert change(num_layers=1, ports=(0, -1), num_positions=1, dmrs_positions=(3, 0)).valid.all()
    assert change(transform_precoding=1, hopping=1, ports=0, n_id=(1, 31)).valid.all()
    assert not change(transform_precoding=1, num_prb=7).valid[4]

    estimate = change(start_prb=9, num_layers=1)
    assert np.flatnonzero(estimate.overlapping).tolist() == [2, 4]
    assert np.flatnonzero(~estimate.valid).tolist() == [2, 4]
    claimed[...] = 0
    claimed[0, :, 0, :, 84:168] = np.nan
    others = [GROUPS[row] for row in (0, 1, 3)]
    SITE.check(estimate, grid, others, [1, 0, 1], "tracked", claimed, rows=(0, 1, 3))


@slow
@pytest.mark.parametrize("config_type", [1, 2])
def test_the_kernel_judges_corrupt_tables_as_xla_does(run_kernel, config_type):
    site = Site((0, 2450), 24, 2, 12, 3, 2, max_dmrs_length=2, config_type=config_type)
    rng, grid = np.random.default_rng(3), reference.noise((2, 2, 14, 288))
    kernel = run_kernel.compile(estimator(run_kernel, site), grid, site.schedule([], []))
    seen = set()
    for _ in range(4 if run_kernel.name == "interpreter" else 100):
        schedule = site.schedule(*site.random_groups(rng, 12))
        table = np.array(schedule.table)
        table[:2, Columns._fields.index("start_prb")] += np.int32([1, -1])
        wrong = rng.choice([LOWEST, -1, 0, 1, 2, 3, 5, 13, 14, 275, 2474, HIGHEST], table.shape)
        table = np.where(rng.random(table.shape) < 0.05, wrong, table).astype(np.int32)
        schedule = jax.tree.unflatten(jax.tree.structure(schedule), [table])
        expected = jax.device_get(xla_estimate(grid, schedule, site.filters(), site.origins))
        estimate = jax.device_get(kernel(grid, schedule))
        np.testing.assert_array_equal(estimate.valid, expected.valid)
        np.testing.assert_array_equal(estimate.overlapping, expected.overlapping)
        np.testing.assert_allclose(estimate.delay, expected.delay, atol=1e-9)
        np.testing.assert_allclose(estimate.h, expected.h, atol=0.02)
        seen |= set(zip(expected.valid, expected.overlapping, strict=True))
    assert len(seen) == 3


@jax.jit
def xla_estimate(grid, schedule, filters, origins):
    return nr.estimate_schedule(
        grid, schedule, filters, grid_start_prb=origins, implementation="xla"
    )


@thorough
def test_into_keeps_what_no_group_claims_and_is_donated_only_if_asked(run):
    grid, schedule = SITE.receive(GROUPS, CELLS), SITE.schedule(GROUPS, CELLS)
    before, estimate = reference.noise((2, 2, 2, 2, 240)), estimator(run, SITE, delay="fixed")
    result = run(lambda into: estimate(grid, schedule, into=into), before)
    SITE.check(result, grid, GROUPS, CELLS, "fixed", before)
    if run.name != "interpreter":
        into = jnp.array(before)
        estimate(grid, schedule, into=into)
        np.testing.assert_array_equal(jnp.copy(into), before)
        SITE.check(
            estimate(grid, schedule, into=into, donate=True), grid, GROUPS, CELLS, "fixed", before
        )
        assert into.is_deleted()


@slow
def test_batches_of_slots_and_schedules_are_estimated_apart(run):
    rng = np.random.default_rng(2)
    slots = [(GROUPS, CELLS), SITE.random_groups(rng, 5), ([], [])]
    grids = np.stack([SITE.receive(*slot) for slot in slots])
    schedules = jax.tree.map(lambda *x: np.stack(x), *(SITE.schedule(*slot) for slot in slots))
    both = np.stack([grids, 1j * grids])
    estimates = run(jax.vmap(estimator(run, SITE), (0, None)), both, schedules)
    for index in np.ndindex(2, 3):
        own = jax.tree.map(lambda x, index=index: x[index], estimates)
        SITE.check(own, both[index], *slots[index[1]], "tracked")


@slow
def test_each_group_has_its_own_scale_and_its_own_nans(run):
    grid, schedule = SITE.receive(GROUPS, CELLS), SITE.schedule(GROUPS, CELLS)
    compiled = run.compile(estimator(run, SITE), grid, schedule)
    grid[0, ..., :84] *= np.float32(1e-28)
    grid[0, ..., 84:] *= np.float32(1e28)
    SITE.check(jax.device_get(compiled(grid, schedule)), grid, GROUPS, CELLS, "tracked")

    grid[0, 0, 2, 84] = np.nan
    spoilt = np.zeros((2, 2, 2, 2, 240))
    spoilt[0, :, 0, :, 84:120] = np.nan
    others, estimate = [GROUPS[row] for row in (0, 1, 3)], jax.device_get(compiled(grid, schedule))
    SITE.check(estimate, grid, others, [1, 0, 1], "tracked", spoilt, rows=(0, 1, 3))


@slow
def test_half_precision_grids_with_x64_on(run):
    grid = SITE.receive(GROUPS, CELLS)
    pairs = np.stack([grid.real, grid.imag], axis=-1).astype(np.float16)
    with jax.enable_x64(True):
        estimate = run(estimator(run, SITE), pairs, SITE.schedule(GROUPS, CELLS))
    assert (estimate.h.dtype, estimate.delay.dtype) == (np.complex64, np.float32)
    SITE.check(estimate, pairs.astype(float) @ [1, 1j], GROUPS, CELLS, "tracked")


@thorough
def test_gradients_match_finite_differences_of_the_model(run):
    grid, schedule = np.nan_to_num(SITE.receive(GROUPS, CELLS)), SITE.schedule(GROUPS, CELLS)
    banks = {name: x for name, x in SITE.tables().items() if name.startswith("w_")}
    weights = reference.noise((2, 2, 2, 2, 240), seed=5)

    def loss(grid, banks):
        h = estimator(run, SITE)(grid, schedule, filters=SITE.filters().replace(**banks)).h
        return (h * weights).real.sum()

    def model(grid, banks):
        total = 0
        for group, cell in zip(GROUPS, CELLS, strict=True):
            h = reference.estimate(grid[cell], group, "tracked", banks, SITE.origins[cell])
            total += (
                h * weights[cell, :, : h.shape[1], : h.shape[2], SITE.span(group, cell)]
            ).real.sum()
        return total

    single = jax.tree.map(np.float32, banks)
    _, (by_grid, by_banks) = run(jax.value_and_grad(loss, (0, 1)), grid, single)
    step = 1e-6 * abs(grid) * reference.noise(grid.shape, seed=6).astype(complex)
    expected = (model(grid + step, banks) - model(grid - step, banks)) / 2
    assert (by_grid * step).real.sum() == pytest.approx(expected, rel=1e-3)
    for name, bank in banks.items():
        step = reference.noise(bank.shape, seed=7).real
        expected = model(grid, banks | {name: bank + step}) - model(grid, banks)
        assert (by_banks[name] * step).sum() == pytest.approx(expected, rel=1e-3)


@pytest.mark.kernel
def test_a_batch_is_one_launch_a_pass_with_nothing_between(filters):
    grids = np.zeros((3, 2, 2, 14, 240), np.complex64)
    traced = jax.jit(jax.vmap(nr.estimate_schedule, (0, None, None))).trace(
        grids, SITE.schedule([], []), filters
    )
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("custom_call @mosaic_gpu") == 2
    assert not re.search(r"stablehlo\.(dot|gather|multiply|select|while|convert|concatenate)", text)


@slow
@pytest.mark.kernel
def test_an_update_in_place_lowers_under_scan_shard_map_and_both_derivatives(filters):
    mesh, split = jax.sharding.Mesh(jax.devices()[:1], ("slots",)), jax.P("slots")
    grids, schedule = np.ones((1, 2, 2, 14, 240), np.complex64), SITE.schedule([], [])

    def power(grids, filters):
        def step(h, _):
            return nr.estimate_schedule(grids, schedule, filters, into=h).h, None

        first = nr.estimate_schedule(grids, schedule, filters).h
        return abs(jax.lax.scan(step, first, length=2)[0]) ** 2

    sharded = jax.shard_map(power, mesh=mesh, in_specs=(split, jax.P()), out_specs=split)
    for function in (
        jax.value_and_grad(lambda filters: sharded(grids, filters).sum()),
        lambda filters: jax.jvp(functools.partial(power, grids), (filters,), (filters,)),
    ):
        lowered = jax.jit(function).trace(filters).lower(lowering_platforms=("cuda",))
        assert "mosaic_gpu" in lowered.as_text()


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"rx_grid": np.zeros((2, 14, 240), np.complex64)}, r"for one cell, pass rx_grid\[None\]"),
        ({"rx_grid": np.zeros((1, 2, 14, 240), np.complex64), "grid_start_prb": 100}, "cells 0..0"),
        ({"grid_start_prb": 0}, r"group 0, on PRBs 108\.\.119 of cell 1, leaves rx_grid"),
        ({"grid_start_prb": (0, 100, 0)}, "one for each of the 2 cells"),
        ({"schedule": GROUPS}, "must be a Schedule, got list"),
        (
            {"schedule": jax.tree.map(lambda x: x[:, :8], SITE.schedule([], []))},
            r"got shape \(8, 8\)",
        ),
        ({"into": np.zeros((2, 2, 2, 1, 240), np.complex64)}, r"= \(2, 2, 2, 2, 240\), got"),
        ({"donate": True}, "pass it as `into`"),
        ({"delay": "known"}, "'tracked', 'fixed'"),
        ({"filters": Site(config_type=2).filters()}, "filters are for DM-RS type 2"),
    ],
)
def test_wrong_arguments_are_refused(filters, changes, rule):
    arguments = {
        "rx_grid": np.zeros((2, 2, 14, 240), np.complex64),
        "schedule": SITE.schedule(GROUPS, CELLS),
        "filters": filters,
        "grid_start_prb": SITE.origins,
    }
    with pytest.raises(ValueError, match=rule):
        nr.estimate_schedule(**arguments | changes)


@slow
def test_the_benchmark_gives_a_row_and_refuses_a_wrong_result(monkeypatch):
    from benchmarks import schedules

    monkeypatch.setattr(schedules.timing, "num_input_sets", lambda _: 2)
    row = next(schedules.rows([schedules.Load(1, 3, 7, 2, (1, 2, 3))]))
    assert row[:7] == [1, 3, 7, "8%", 2, "1–3", "fixed"]
    assert len(row) == len(schedules.HEADER)
    with pytest.raises(SystemExit, match="wrong result"):
        schedules.check_close(np.full(12, 1e-9), np.zeros(12), "an empty PRB")
