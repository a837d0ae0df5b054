"""What the public call compiles to."""

import functools
import re

import jax
import numpy as np
import pytest

from jaxphy import nr
from pallas_kernels import gpus
from tests import reference

GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 6, ports=(0, 1))
GRID = reference.noise((2, 14, 96))


def lower_for_cuda(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def test_new_values_do_not_trace_again(filters):
    traces = []

    @jax.jit
    def estimate(*arguments):
        traces.append(None)
        return nr.estimate_channel(*arguments)

    estimate(GRID, GROUP, filters)
    other = GROUP.replace(ports=(3, 2), start_prb=2, slot_number=9, n_id=(5, 6), n_scid=1)
    estimate(GRID, other, nr.design_filters(15e3, 2e-6, 0.1))
    assert len(traces) == 1


@pytest.mark.kernel
@pytest.mark.parametrize("implementation", ["auto", "pallas"])
def test_nested_vmap_is_one_launch_a_pass_and_touches_no_grid(filters, delay, implementation):
    estimate = functools.partial(nr.estimate_channel, delay=delay, implementation=implementation)
    over_groups = jax.vmap(estimate, (None, 0, None))
    arguments = np.stack([GRID] * 5), nr.stack_groups([GROUP] * 3), filters
    text = lower_for_cuda(jax.vmap(over_groups, (0, None, None)), *arguments)
    assert text.count("custom_call @mosaic_gpu") == {"fixed": 1, "tracked": 2}[delay]
    # The grid is not copied for each group, and no arithmetic is left outside the kernels.
    assert "5x3x2x14x96" not in text
    assert not re.search(r"stablehlo\.(dot|gather|multiply|select|while|convert|transpose)", text)


@pytest.mark.kernel
@pytest.mark.smoke
def test_auto_can_be_differentiated_for_cuda_in_both_modes(filters):
    def power(filters):
        return (abs(nr.estimate_channel(GRID, GROUP, filters).h) ** 2).sum()

    assert "correlate_pilots" in lower_for_cuda(jax.grad(power), filters)
    assert "mosaic_gpu" in lower_for_cuda(lambda f: jax.jvp(power, (f,), (f,)), filters)


@pytest.mark.kernel
def test_the_backward_pass_is_two_launches_however_many_groups_share_the_filters(filters, delay):
    def gradient(grids, groups, cotangent):
        def estimate(bank):
            trained = filters.replace(w_freq4=bank)
            return nr.estimate_channel(grids, groups, trained, delay=delay).h

        return jax.vjp(estimate, filters.w_freq4)[1](cotangent)

    arguments = np.stack([GRID] * 5)[:, None], nr.stack_groups([GROUP] * 3)
    text = lower_for_cuda(gradient, *arguments, reference.noise((5, 3, 2, 2, 2, 72)))
    assert text.count("custom_call @mosaic_gpu") == 2 + {"fixed": 1, "tracked": 2}[delay]
    assert "stablehlo.dot" not in text
    assert "5x3x25x24x3" not in text  # a gradient for each group


@pytest.mark.no_gpu
@pytest.mark.parametrize("eager", [False, True])
def test_pallas_says_why_it_cannot_run(filters, eager):
    reason = "need JAX 0.11.2" if jax.__version_info__ < (0, 11, 2) else "need an NVIDIA GPU"
    with jax.disable_jit(eager), pytest.raises(NotImplementedError, match=f"{reason}.*='xla'"):
        nr.estimate_channel(GRID, GROUP, filters, implementation="pallas")


@pytest.mark.kernel
def test_a_grid_beyond_32_bit_indices_takes_xla(filters):
    huge = jax.ShapeDtypeStruct((50_000, 14, 3300), np.complex64)
    assert "mosaic_gpu" not in lower_for_cuda(nr.estimate_channel, huge, GROUP, filters)


@pytest.mark.kernel
def test_the_kernel_lowers_inside_scan_and_checkpoint(filters):
    def total_power(filters):
        @jax.checkpoint
        def add(total, grid):
            return total + (abs(nr.estimate_channel(grid, GROUP, filters).h) ** 2).sum(), None

        return jax.lax.scan(add, 0.0, np.stack([GRID, GRID]))[0]

    assert "mosaic_gpu" in lower_for_cuda(jax.grad(total_power), filters)


def test_auto_works_under_shard_map(filters):
    mesh, split = jax.sharding.Mesh(jax.devices()[:1], ("slots",)), jax.P("slots")

    def estimate(grids, filters):
        return nr.estimate_channel(grids, GROUP, filters)

    sharded = jax.shard_map(estimate, mesh=mesh, in_specs=(split, jax.P()), out_specs=split)
    h = jax.jit(sharded)(GRID[None], filters).h
    assert reference.error_db(h[0], reference.estimate(GRID, GROUP)) < -90
    total = jax.value_and_grad(lambda filters: sharded(GRID[None], filters).h.real.sum())
    assert ("mosaic_gpu" in lower_for_cuda(total, filters)) == (gpus.obstacle() is None)


def test_auto_works_without_jit(filters):
    with jax.disable_jit():
        estimate = nr.estimate_channel(GRID, GROUP.replace(num_prb=1), filters, delay="fixed")
    expected = reference.estimate(GRID, GROUP.replace(num_prb=1), "fixed")
    assert reference.error_db(estimate.h, expected) < -90


@pytest.mark.kernel
def test_a_gpu_that_the_kernels_are_not_compiled_for_takes_xla_or_says_why(filters, monkeypatch):
    monkeypatch.setattr(gpus, "visible_gpus", lambda: (gpus.Gpu("T4", (7, 5), 40, 65536),))
    group = GROUP.replace(num_prb=7)  # A size that no other test has compiled.
    assert "mosaic_gpu" not in lower_for_cuda(nr.estimate_channel, GRID, group, filters)
    with pytest.raises(NotImplementedError, match=r"T4 has 7\.5"):
        nr.estimate_channel(GRID, group, filters, implementation="pallas")
    jax.clear_caches()


@pytest.mark.gpu
@pytest.mark.kernel
@pytest.mark.parametrize(("num_groups", "num_prb", "num_antennas"), [(70_000, 1, 1), (96, 52, 6)])
def test_large_batches_agree_with_xla(filters, delay, num_groups, num_prb, num_antennas):
    rng = np.random.default_rng(0)
    groups = nr.UeGroup(
        nr.Dmrs((2, 11)),
        num_prb,
        ports=rng.permuted(np.tile(np.arange(4), (num_groups, 1)), axis=1)[:, :3],
        start_prb=rng.integers(0, 3, num_groups),
        n_id=rng.integers(0, 65536, (num_groups, 1)),
    )
    grids = reference.noise((num_groups, num_antennas, 14, 12 * num_prb + 24))
    kernel, xla = (
        np.asarray(nr.estimate_channel(grids, groups, filters, delay=delay, implementation=name).h)
        for name in ("pallas", "xla")
    )
    error, power = (np.sum(abs(x) ** 2, axis=(1, 2, 3, 4)) for x in (kernel - xla, xla))
    assert (error < 1e-6 * power).all()
