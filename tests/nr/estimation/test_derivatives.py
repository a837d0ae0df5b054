"""Derivatives of the estimate, against finite differences of the float64 reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from tests import reference

GROUP = nr.UeGroup(nr.Dmrs((2,)), 5, ports=(0, 3), n_id=41)
GRID, CHANNEL = reference.received_slot(GROUP, num_antennas=2, num_grid_prb=5)
TARGET = (CHANNEL[:, :, None] + 0.3 * reference.noise((2, 2, 1, 60), 5)).astype(np.complex64)
STEP = 1e-5


def loss(h):
    error = h - TARGET
    return (error.real**2 + error.imag**2).sum()


def difference(function):
    return (function(STEP) - function(-STEP)) / (2 * STEP)


@pytest.mark.thorough
def test_gradient_reaches_the_grid_and_the_tables(run, filters, delay):
    def objective(grid, filters):
        return loss(run.estimate(grid, GROUP, filters, delay=delay).h)

    value, (by_grid, by_filters) = run(jax.value_and_grad(objective, (0, 1)), GRID, filters)
    tables = reference.design()

    def expected(grid=GRID, **changes):
        return loss(reference.estimate(grid, GROUP, delay, tables | changes))

    assert value == pytest.approx(expected(), rel=1e-4)
    push = reference.noise(GRID.shape, 7).astype(complex)
    slope = difference(lambda step: expected(GRID + step * push))
    assert np.sum(by_grid * push).real == pytest.approx(slope, rel=1e-3)
    for name in ("w_freq4", "shift_seq", "unshift_seq"):
        table = tables[name]
        push = reference.noise(table.shape, 8).astype(complex)
        push = push if "seq" in name else push.real
        slope = difference(lambda step: expected(**{name: table + step * push}))  # noqa: B023
        assert np.sum(getattr(by_filters, name) * push).real == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize(("num_prb", "bank"), [(2, "w_freq_small"), (12, "w_freq")])
def test_gradient_reaches_the_other_banks(filters, num_prb, bank):
    group, grid = GROUP.replace(num_prb=num_prb), reference.noise((1, 14, 12 * num_prb))
    tables = reference.design()
    push = reference.noise(tables[bank].shape).real.astype(float)

    def power(step):
        changed = tables | {bank: tables[bank] + step * push}
        return np.sum(abs(reference.estimate(grid, group, tables=changed)) ** 2)

    gradient = jax.grad(lambda f: (abs(nr.estimate_channel(grid, group, f).h) ** 2).sum())(filters)
    slope = np.sum(np.asarray(getattr(gradient, bank)) * push)
    assert slope == pytest.approx(difference(power), rel=1e-3)


@pytest.mark.thorough
def test_gradient_reaches_the_design_parameters(run):
    point = np.float32([0.6e-6, 1e-2, 0.3e-6])

    def objective(point):
        filters = nr.design_filters(30e3, point[0], point[1], delay_center=point[2])
        return loss(run.estimate(GRID, GROUP, filters, delay="fixed").h)

    def expected(width, noise_var, center):
        tables = reference.design(width=width, noise_var=noise_var, center=center)
        return loss(reference.estimate(GRID, GROUP, "fixed", tables))

    slopes = [difference(lambda step, a=a: expected(*point * (1 + step * a))) for a in np.eye(3)]
    np.testing.assert_allclose(run(jax.grad(objective), point) * point, slopes, rtol=2e-3)


def test_jvp_works_under_vmap(run, filters):
    grids, pushes = np.stack([GRID, GRID[::-1]]), reference.noise((2, *GRID.shape), 9)

    def tangent(grid, push):
        return jax.jvp(lambda grid: run.estimate(grid, GROUP, filters).h, (grid,), (push,))

    h, change = run(jax.vmap(tangent), grids, pushes)
    push = pushes[1].astype(complex)
    expected = difference(lambda step: reference.estimate(grids[1] + step * push, GROUP))
    assert reference.error_db(h[1], reference.estimate(grids[1], GROUP)) < -90
    assert reference.error_db(change[1], expected) < -80


def test_gradients_are_finite_in_silence_and_scale_with_the_grid(filters):
    def by_grid(grid):
        def objective(grid):
            h = nr.estimate_channel(grid, GROUP, filters).h
            return jnp.vdot(TARGET, h).real

        return jax.grad(objective)(grid)

    gradients = jax.jit(jax.vmap(by_grid))(np.stack([s * GRID for s in (1, 1e-9, 1e9, 0)]))
    assert np.isfinite(gradients).all()
    assert reference.error_db(gradients[1], gradients[0]) < -80
    assert reference.error_db(gradients[2], gradients[0]) < -80


def test_the_fixed_delay_has_a_gradient():
    def delay_of(center):
        filters = nr.design_filters(delay_center=center)
        return nr.estimate_channel(GRID, GROUP, filters, delay="fixed").delay

    assert float(jax.grad(delay_of)(0.5e-6)) == pytest.approx(1, rel=1e-4)
