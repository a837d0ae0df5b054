import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from tests.reference import error_db

SYMBOLS, SUBCARRIERS = 3, 48  # More than one block of lanes.


def gaussian(rng, *shape):
    return (rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)).astype(np.complex64)


def scene(num_antennas, num_layers, seed=0):
    """A batch of two: the grid, the channel, the noise, the errors and a coloured covariance."""
    rng = np.random.default_rng(seed)
    h = gaussian(rng, 2, num_antennas, num_layers, SYMBOLS, SUBCARRIERS)
    received = gaussian(rng, 2, num_antennas, SYMBOLS, SUBCARRIERS)
    interferer = 2 * gaussian(rng, 2, SUBCARRIERS // 12, num_antennas, 1)
    covariance = interferer @ interferer.conj().mT + 0.1 * np.eye(num_antennas, dtype=np.float32)
    errors = rng.uniform(0, 0.02, (2, 1, num_layers, 1, 1)).astype(np.float32)
    return received, h, np.float32([0.05, 0.4]), errors, covariance


def textbook(received, h, noise_var, errors, covariance, method):
    """The filter as a matrix for each element, with its gain and what it lets through."""
    h, received = h.astype(complex).transpose(0, 3, 4, 1, 2), received.transpose(0, 2, 3, 1)
    identity = np.eye(h.shape[-2])
    noise = noise_var[:, None, None, None, None] * identity
    if method == "irc":
        noise = np.repeat(covariance, 12, axis=1)[:, None]
    noise = noise + errors.mean(1).sum(1)[..., None, None] * identity
    total = h @ h.conj().mT + noise
    weights = np.linalg.pinv(h) if method == "zf" else h.conj().mT @ np.linalg.inv(total)
    weights /= np.einsum("...la,...al->...l", weights, h)[..., None]
    variance = np.einsum("...la,...ab,...lb->...l", weights, total, weights.conj()).real - 1
    return np.moveaxis((weights @ received[..., None])[..., 0], -1, 1), np.moveaxis(variance, -1, 1)


def equalize(received, h, noise_var, errors, covariance, **options):
    return nr.equalize(received, h, noise_var, error_var=errors, covariance=covariance, **options)


@pytest.mark.parametrize(
    ("method", "num_antennas", "num_layers"),
    [
        ("mmse", 4, 4),
        ("irc", 3, 2),
        *(
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in [("zf", 4, 2), ("mmse", 1, 1), ("irc", 16, 8), ("mmse", 2, 3)]
        ),
    ],
)
def test_equalisers_match_their_textbook_forms(run, method, num_antennas, num_layers):
    arguments = scene(num_antennas, num_layers)
    result = run(equalize, *arguments, method=method, implementation=run.implementation)
    symbols, variance = textbook(*arguments, method)
    assert error_db(result.symbols, symbols) < -70
    np.testing.assert_allclose(result.noise_var, variance, rtol=1e-3)


@pytest.mark.parametrize("method", ["mmse", "irc"])
@pytest.mark.smoke
def test_errors_that_vary_by_element_count_exactly_in_white_noise(method):
    received, h, noise_var, _, covariance = scene(3, 2)
    errors = np.random.default_rng(1).uniform(0, 0.5, h.shape).astype(np.float32)
    white = np.broadcast_to(noise_var[:, None, None, None] * np.eye(3), covariance.shape)
    result = equalize(received, h, noise_var, errors, white, method=method)
    symbols, variance = textbook(received, h, noise_var, errors, white, "mmse")
    assert error_db(result.symbols, symbols) < -70
    np.testing.assert_allclose(result.noise_var, variance, rtol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["zf", "mmse", "irc"])
def test_any_rank_and_any_scale_give_finite_and_honest_results(run, method):
    rng = np.random.default_rng(2)
    _, h, _, errors, covariance = scene(4, 4)
    h[:, :, 1] = (0.6 + 0.3j) * h[:, :, 0]
    h[:, :, 2] = 0
    sent = gaussian(rng, 2, 4, SYMBOLS, SUBCARRIERS)
    received = np.einsum("baltk,bltk->batk", h, sent)
    noise_var = np.float32([0, 1e-9])
    white = np.broadcast_to(noise_var[:, None, None, None] * np.eye(4), covariance.shape)
    arguments = received, h, noise_var, 0 * errors, white.astype(np.complex64)
    compiled = run.compile(equalize, *arguments, method=method, implementation=run.implementation)

    for scale in (1.0, 1e-12, 1e12, 0.0):
        powers = zip(arguments, (1, 1, 2, 2, 2), strict=True)
        result = jax.device_get(compiled(*(x * scale**power for x, power in powers)))
        assert np.isfinite(result.symbols).all()
        assert np.isfinite(result.noise_var).all()
        assert result.noise_var[:, :3].min() > 0.1
        assert result.noise_var[:, 2].min() > 1e5
        if scale:
            assert error_db(result.symbols[:, 3], sent[:, 3]) < -60
            assert 0 < result.noise_var[:, 3].min() <= result.noise_var[:, 3].max() < 1e-2


@pytest.mark.thorough
def test_the_gradient_matches_finite_differences_of_the_textbook_form(run):
    received, h, noise_var, errors, covariance = scene(3, 2)
    step = gaussian(np.random.default_rng(3), *h.shape)

    def loss(along, implementation):
        moved = h + along.astype(jnp.complex64) * step
        options = {"method": "irc", "implementation": implementation}
        result = equalize(received, moved, noise_var, errors, covariance, **options)
        return jnp.sum(result.symbols.real / result.noise_var)

    def expected(along):
        symbols, variance = textbook(
            received, h + along * step.astype(complex), noise_var, errors, covariance, "irc"
        )
        return np.sum(symbols.real / variance)

    _, slope = run(jax.value_and_grad(loss), np.float32(0), implementation=run.implementation)
    assert slope == pytest.approx((expected(1e-5) - expected(-1e-5)) / 2e-5, rel=2e-3)


@pytest.mark.parametrize("method", ["zf", "mmse"])
def test_a_silent_layer_without_noise_has_a_finite_gradient(method):
    h = np.zeros((2, 2, 1, 12), np.complex64)
    h[:, 0] = 1j

    def loss(h):
        result = nr.equalize(h[:, 0], h, 0.0, method=method, implementation="xla")
        return nr.demap(result.symbols, result.noise_var, 2)[1].sum()

    assert np.isfinite(jax.jit(jax.grad(loss))(h)).all()


def test_more_layers_than_the_kernel_takes_go_to_xla():
    arguments = scene(16, 12)
    assert error_db(equalize(*arguments).symbols, textbook(*arguments, "mmse")[0]) < -70
    with pytest.raises(NotImplementedError, match="implementation='xla'"):
        equalize(*arguments, implementation="pallas")


def test_a_traced_negative_variance_gives_nan():
    received, h, *_ = scene(2, 1)
    result = jax.jit(functools.partial(nr.equalize, received, h))(np.float32([-1, 1]))
    assert np.isnan(result.symbols[0]).all()
    assert np.isfinite(result.symbols[1]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "lmmse"}, "method must be one of"),
        ({"noise_var": None}, "needs noise_var"),
        ({"noise_var": -10.0}, "cannot be negative"),
        ({"noise_var": np.ones(3)}, "noise_var has .3,."),
        ({"method": "irc"}, "needs covariance"),
        ({"method": "irc", "covariance": np.eye(2)}, r"\(4, 2, 2\)"),
        ({"error_var": np.ones(2)}, "error_var must be one value"),
        ({"h": np.ones((2, 1, 2, 48))}, "interpolate_time"),
    ],
)
def test_mistakes_are_named(changes, message):
    received, h, *_ = scene(2, 1)
    with pytest.raises(ValueError, match=message):
        nr.equalize(**{"rx_grid": received, "h": h, "noise_var": 0.1} | changes)
