"""The NNX modules that hold filters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
from flax import nnx

from jaxphy import nr
from tests import reference
from tests.reference import error_db

GROUP = nr.UeGroup(nr.Dmrs((2,)), 5, ports=(0, 3), n_id=41)
GRID, CHANNEL = reference.received_slot(GROUP, num_antennas=2, num_grid_prb=5)
TARGET = (CHANNEL[:, :, None] + 0.3 * reference.noise((2, 2, 1, 60), 5)).astype(np.complex64)


def assert_holds(filters, tables):
    for name, table in tables.items():
        assert error_db(getattr(filters, name), table) < -100, name


def loss(h):
    error = h - TARGET
    return (error.real**2 + error.imag**2).sum()


def gradients_of(run, model, delay):
    def gradients(model):
        options = {"delay": delay, "implementation": run.implementation}
        return nnx.to_pure_dict(nnx.grad(lambda m: loss(m(GRID, GROUP, **options).h))(model))

    return run(gradients, model)


@pytest.mark.parametrize("module", ["LearnedFilters", "LearnedDesign"])
def test_a_module_starts_as_cuphys_estimator(module):
    model = getattr(nr, module)()
    assert_holds(model.filters, reference.design())
    assert error_db(model(GRID, GROUP).h, reference.estimate(GRID, GROUP)) < -90


@pytest.mark.parametrize(("module", "count"), [("LearnedFilters", 10_854), ("LearnedDesign", 3)])
def test_the_parameters_are_real_and_start_at_zero(module, count):
    leaves = jax.tree.leaves(nnx.state(getattr(nr, module)(), nnx.Param))
    values = np.concatenate([np.ravel(leaf) for leaf in leaves])
    np.testing.assert_array_equal(values, np.zeros(count, np.float32), strict=True)


def test_a_correction_is_a_cosine_transform_over_the_pilots_that_a_filter_reads():
    start = reference.design(config_type=2)
    model = nr.LearnedFilters(nr.Filters(**start, config_type=2))
    wide, small = (reference.noise(start[bank].shape).real for bank in ("w_freq", "w_freq_small"))
    model.corrections["w_freq"][...] = jnp.asarray(wide)
    model.corrections["w_freq_small"][...] = jnp.asarray(small)

    start["w_freq"] += scipy.fft.idct(wide, axis=1, norm="ortho")
    for index, size in enumerate((4, 8, 12)):
        start["w_freq_small"][:, :size, index] += scipy.fft.idct(
            small[:, :size, index], norm="ortho"
        )
    assert_holds(model.filters, start)


def test_a_design_moves_in_log_space():
    model = nr.LearnedDesign(15e3, 2e-6, 0.01, delay_center=0.0)
    model.log_width[...], model.log_noise[...] = jnp.log(np.float32([1.5, 10]))
    model.center_shift[...] = jnp.float32(-0.25)
    assert_holds(model.filters, reference.design(1, 3e-6, 0.1, 15e3, center=-0.75e-6))


@pytest.mark.thorough
def test_the_corrections_gradient_matches_the_reference(run, delay):
    gradients = gradients_of(run, nr.LearnedFilters(), delay)["corrections"]
    tables, push = reference.design(), reference.noise((25, 24, 3), 8).real.astype(float)

    def expected(step):
        moved = tables["w_freq4"] + step * scipy.fft.idct(push, axis=1, norm="ortho")
        return loss(reference.estimate(GRID, GROUP, delay, tables | {"w_freq4": moved}))

    slope = (expected(1e-5) - expected(-1e-5)) / 2e-5
    assert np.sum(gradients["w_freq4"] * push) == pytest.approx(slope, rel=1e-3)
    assert not np.any(gradients["w_freq"])


@pytest.mark.slow
def test_the_designs_gradient_matches_the_reference(run):
    gradients = gradients_of(run, nr.LearnedDesign(30e3, 0.6e-6, 0.01, 1, 0.3e-6), "fixed")

    def expected(log_width=0, log_noise=0, center_shift=0):
        width, noise_var = 0.6e-6 * np.exp(log_width), 0.01 * np.exp(log_noise)
        tables = reference.design(1, width, noise_var, center=(0.5 + center_shift) * width)
        return loss(reference.estimate(GRID, GROUP, "fixed", tables))

    slopes = {
        name: (expected(**{name: 1e-5}) - expected(**{name: -1e-5})) / 2e-5 for name in gradients
    }
    assert len(slopes) == 3
    assert gradients == pytest.approx(slopes, rel=2e-3)


def test_a_module_does_not_share_its_starts_memory(filters):
    start = jax.tree.map(jnp.copy, filters)
    for leaf in jax.tree.leaves(nnx.state(nr.LearnedFilters(start))):
        leaf.delete()  # as donating it does
    assert_holds(start, reference.design())


def test_a_wrong_start_is_refused(filters):
    with pytest.raises(ValueError, match="start must be a Filters"):
        nr.LearnedFilters(filters.w_freq)
    with pytest.raises(ValueError, match="one set of filters"):
        nr.LearnedFilters(jax.tree.map(lambda x: x[None], filters))
    with pytest.raises(ValueError, match="delay_width is in seconds"):
        nr.LearnedDesign(delay_width=1.0)
    with pytest.raises(ValueError, match="for DM-RS type 1"):
        nr.LearnedFilters(filters)(GRID, GROUP.replace(dmrs=nr.Dmrs((2,), config_type=2)))
