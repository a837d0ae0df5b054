"""The gradient in the filters, which has a kernel of its own."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from pallas_kernels import gpus
from tests import reference
from tests.reference import error_db

thorough = pytest.mark.thorough
BANKS = ("w_freq", "w_freq4", "w_freq_small")
ONE, TWO = nr.Dmrs((2,)), nr.Dmrs((2, 11))
GROUP = nr.UeGroup(ONE, 2, ports=(0, 3), n_id=41)
GROUPS = {
    "odd": nr.UeGroup(TWO, 21, ports=(0, 3, 1), start_prb=1, slot_number=5, n_id=41),
    "wide": nr.UeGroup(nr.Dmrs((2, 3), length=2), 12, ports=(6, 1), n_scid=1),
    "one": nr.UeGroup(nr.Dmrs((2,), num_cdm_groups_without_data=1), 1, ports=(1,)),
    "three": nr.UeGroup(ONE, 3, ports=(2, 0)),
    "type2": nr.UeGroup(nr.Dmrs((2,), 1, 2, 3), 8, ports=(0, 3, 4)),
    "type2-small": nr.UeGroup(nr.Dmrs((2,), 1, 2, 3), 3, ports=(1, 5)),
    "two-banks": nr.UeGroup(ONE, 11, ports=(0, 3), prg_size=4),
    "two-sizes": nr.UeGroup(ONE, 29, ports=(2,), prg_size=3),
    "low-papr": nr.UeGroup(nr.Dmrs((2,), transform_precoding=True, hopping="group"), 6, ports=(2,)),
}


def by_filters(grid, group, filters, cotangent, **options):
    _, pull_back = jax.vjp(lambda f: nr.estimate_channel(grid, group, f, **options).h, filters)
    return pull_back(cotangent)[0]


def cotangent_for(group, *leading):
    shape = (*leading, group.num_layers, len(group.dmrs.positions), 12 * group.num_prb)
    return reference.noise(shape, 3)


def assert_agree(gradient, expected):
    """Each table agrees, and one that is unused has a gradient of exactly zero."""
    for found, wanted in zip(jax.tree.leaves(gradient), jax.tree.leaves(expected), strict=True):
        assert error_db(found, wanted) < -85 if np.any(wanted) else not np.any(found)


def with_xla(function, *arguments, **options):
    return jax.jit(functools.partial(function, implementation="xla", **options))(*arguments)


def assert_matches_xla(run_kernel, function, *arguments, **options):
    found = run_kernel(function, *arguments, implementation="pallas", **options)
    assert_agree(found, with_xla(function, *arguments, **options))
    return found


def each_group_and_delay():
    """The delay changes the tables and not the geometry, so the interpreter takes them in turn."""
    for index, name in enumerate(GROUPS):
        first, second = ("fixed", "tracked") if index % 2 else ("tracked", "fixed")
        yield pytest.param(name, first, marks=thorough if index else ())
        yield pytest.param(name, second, marks=pytest.mark.repeats)


@pytest.mark.parametrize(("name", "delay"), list(each_group_and_delay()))
def test_the_kernel_agrees_with_xla_and_the_reference(run_kernel, name, delay):
    group = GROUPS[name]
    config_type = group.dmrs.config_type
    grid, _ = reference.received_slot(group, 2, group.num_prb + 1)
    filters, cotangent = nr.design_filters(config_type=config_type), cotangent_for(group, 2)
    found = assert_matches_xla(run_kernel, by_filters, grid, group, filters, cotangent, delay=delay)

    # The estimate is linear in the banks, so a difference of any size is exact.
    tables = reference.design(config_type)
    push = {bank: reference.noise(tables[bank].shape, 8).real for bank in BANKS}
    change = reference.estimate(grid, group, delay, tables | push)
    slope = sum(np.sum(getattr(found, bank) * push[bank]) for bank in BANKS)
    assert slope == pytest.approx(np.sum(cotangent * change).real, rel=1e-3)


@thorough
def test_batch_axes_are_summed_only_where_filters_are_shared(run_kernel, delay):
    filters = nr.design_filters(delay_width=np.float32([[1e-6], [2e-6]]))
    groups = nr.stack_groups([GROUP, GROUP.replace(ports=(1, 2)), GROUP.replace(start_prb=1)])
    grids, cotangent = reference.noise((2, 1, 1, 14, 36)), cotangent_for(GROUP, 2, 3, 1)
    assert_matches_xla(run_kernel, by_filters, grids, groups, filters, cotangent, delay=delay)


@thorough
def test_a_small_gpu_takes_several_groups_in_each_block(run_kernel, filters, monkeypatch):
    monkeypatch.setattr(gpus, "target_gpu", lambda: gpus.H100._replace(num_multiprocessors=2))
    groups = nr.UeGroup(ONE, 2, ports=(0, 3, 1), n_id=np.arange(7)[:, None])
    grids, cotangent = reference.noise((7, 2, 14, 24)), cotangent_for(groups, 7, 2)
    assert_matches_xla(run_kernel, by_filters, grids, groups, filters, cotangent)


def test_shard_map_gives_the_gradient_of_the_whole_batch(filters):
    mesh, split = jax.sharding.Mesh(jax.devices(), ("slots",)), jax.P("slots")
    count = 2 * mesh.size
    grids, cotangent = reference.noise((count, 1, 14, 24)), cotangent_for(GROUP, count, 1)

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=(split, jax.P()), out_specs=split)
    def estimate(grids, filters):
        return nr.estimate_channel(grids, GROUP, filters).h

    gradient = jax.jit(lambda f: jax.vjp(functools.partial(estimate, grids), f)[1](cotangent))
    assert_agree(gradient(filters), with_xla(by_filters, grids, GROUP, filters, cotangent))


@thorough
def test_vmap_of_the_gradient_gives_one_for_each_cotangent(run_kernel, filters):
    def each(grid, cotangents, **options):
        return jax.vmap(lambda c: by_filters(grid, GROUP, filters, c, **options), 1)(cotangents)

    assert_matches_xla(run_kernel, each, reference.noise((3, 14, 24)), cotangent_for(GROUP, 3, 2))


@thorough
def test_a_half_precision_grid_has_the_gradient_of_its_values(run_kernel, filters):
    pairs = reference.noise((1, 14, 24, 2)).real.astype(np.float16)
    assert_matches_xla(run_kernel, by_filters, pairs, GROUP, filters, cotangent_for(GROUP, 1))


@thorough
def test_an_invalid_group_adds_nothing(run, filters, delay):
    grid, cotangent = reference.noise((1, 14, 24)), cotangent_for(GROUP, 3, 1)
    cotangent[1:] = np.nan  # as any loss of their estimates would give

    def total(start_prb):
        groups = GROUP.replace(start_prb=start_prb)
        options = {"delay": delay, "implementation": run.implementation}
        return by_filters(grid, groups, filters, cotangent, **options)

    expected = with_xla(by_filters, grid, GROUP, filters, cotangent[0], delay=delay)
    assert_agree(run(total, np.int32([0, 1, -(2**31)])), expected)


@thorough
@pytest.mark.parametrize(
    ("delay", "mode"),
    [
        ("fixed", "forward"),
        ("tracked", "reverse"),
        pytest.param("fixed", "reverse", marks=pytest.mark.repeats),
        pytest.param("tracked", "forward", marks=pytest.mark.repeats),
    ],
)
def test_second_derivatives_agree_with_xla(run_kernel, filters, delay, mode):
    grid, _ = reference.received_slot(GROUP, 1, 2)
    push = reference.noise(grid.shape, 4), reference.noise((37, 18, 3), 5).real

    def hessian_times_push(*point, **options):
        def loss(point):
            moved = filters.replace(w_freq_small=point[1])
            estimate = nr.estimate_channel(point[0], GROUP, moved, delay=delay, **options)
            return jnp.sum((estimate.h.real**2 + estimate.h.imag**2) ** 2)

        if mode == "forward":
            return jax.jvp(jax.grad(loss), (point,), (push,))[1]
        return jax.vjp(jax.grad(loss), point)[1](push)[0]

    assert_matches_xla(run_kernel, hessian_times_push, grid, filters.w_freq_small)


@pytest.mark.slow
def test_auto_has_xlas_derivatives_on_any_device(filters, delay):
    """Without a GPU it takes the same rules as the kernel, and XLA's transpose."""
    group = nr.stack_groups([GROUPS["two-banks"], GROUPS["two-banks"].replace(n_id=7)])
    grid, cotangent = reference.noise((1, 14, 132)), cotangent_for(group, 2, 1)

    def both_modes(filters, **options):
        def estimate(filters):
            found = nr.estimate_channel(grid, group, filters, delay=delay, **options)
            return found.h, found.delay

        tangents = jax.jvp(estimate, (filters,), (jax.tree.map(jnp.flip, filters),))[1]
        return tangents, jax.vjp(estimate, filters)[1]((cotangent, np.float32([1e6, 2e6])))

    assert_agree(jax.jit(both_modes)(filters), with_xla(both_modes, filters))


@thorough
def test_an_empty_batch_has_a_gradient_of_zero(run_kernel, filters):
    def gradient(grids, cotangent):
        # The one real slot gives the program a kernel.
        other = run_kernel.estimate(reference.noise((1, 14, 24)), GROUP, filters, delay="fixed")
        return other, by_filters(grids, GROUP, filters, cotangent, implementation="pallas")

    _, found = run_kernel(gradient, reference.noise((0, 1, 14, 24)), cotangent_for(GROUP, 0, 1))
    assert not np.any(found.w_freq_small)


@pytest.mark.gpu
@pytest.mark.kernel
@pytest.mark.parametrize(("num_groups", "num_prb", "num_antennas"), [(70_000, 1, 1), (97, 52, 6)])
def test_large_batches_agree_with_xla_and_repeat(filters, delay, num_groups, num_prb, num_antennas):
    rng = np.random.default_rng(0)
    groups = nr.UeGroup(
        TWO,
        num_prb,
        ports=rng.permuted(np.tile(np.arange(4), (num_groups, 1)), axis=1)[:, :3],
        start_prb=rng.integers(0, 3, num_groups),
        n_id=rng.integers(0, 65536, (num_groups, 1)),
    )
    grids = reference.noise((num_groups, num_antennas, 14, 12 * num_prb + 24))
    arguments = grids, groups, filters, cotangent_for(groups, num_groups, num_antennas)
    kernel = jax.jit(functools.partial(by_filters, delay=delay, implementation="pallas"))
    first, again = (jax.device_get(kernel(*arguments)) for _ in range(2))
    assert_agree(first, with_xla(by_filters, *arguments, delay=delay))
    jax.tree.map(np.testing.assert_array_equal, first, again)
