import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy.nr.adaptive.inverse import invert


def positive_definite(batch, size, condition):
    bases = np.linalg.qr(np.random.default_rng(size).normal(size=(*batch, size, size)))[0]
    matrices = bases * np.geomspace(1, condition, size) @ bases.mT
    return ((matrices + matrices.mT) / 2).astype(np.float32)


@pytest.mark.parametrize("size", [4, 40, 128])
def test_inverses_are_as_exact_as_the_condition_allows(run, size):
    matrices = positive_definite((2,), size, 1e4)
    expected = np.linalg.inv(matrices.astype(float))
    inverses = run(invert, matrices, implementation=run.implementation)
    assert np.linalg.norm(inverses - expected) < 1e-3 * np.linalg.norm(expected)


def test_an_inverse_of_close_taps_at_a_high_snr_still_undoes_its_matrix(run):
    delays = np.linspace(0, 12, 64)
    matrix = np.float32(2e4 * np.sinc(delays[:, None] - delays) + np.eye(64))
    inverse = run(invert, matrix, implementation=run.implementation)
    eigenvalues = np.linalg.eigvals(inverse.astype(float) @ matrix)
    # It preconditions conjugate gradients: within 0.15, each step gains over 20 dB.
    np.testing.assert_allclose(eigenvalues, 1, atol=0.15)


def test_an_inverse_stays_positive_definite_where_taps_crowd_at_a_very_high_snr(run):
    delays = np.append(np.linspace(-1, 1, 100), np.linspace(2, 60, 28))
    amplitudes = 200 * np.exp(-abs(delays))
    gram = np.sinc(delays[:, None] - delays) + 1e-5 * np.eye(128)
    matrix = np.float32(np.outer(amplitudes, amplitudes) * gram + np.eye(128))
    inverse = run(invert, matrix, implementation=run.implementation)
    np.testing.assert_allclose(np.linalg.eigvals(inverse.astype(float) @ matrix), 1, atol=0.15)


@pytest.mark.smoke
def test_rows_of_very_different_size_keep_their_digits(run):
    scales = np.geomspace(1e-4, 1e4, 12, dtype=np.float32)
    matrices = positive_definite((2, 3), 12, 10)
    outer = np.outer(scales, scales)
    inverses = run(jax.vmap(lambda x: invert(x, run.implementation)), matrices * outer)
    np.testing.assert_allclose(inverses * outer, np.linalg.inv(matrices), atol=1e-5)


def test_the_gradient_of_the_trace_is_minus_the_squared_inverse(run):
    matrix = positive_definite((), 8, 10)
    gradient = run(jax.grad(lambda x: jnp.trace(invert((x + x.T) / 2, run.implementation))), matrix)
    np.testing.assert_allclose(gradient, -np.linalg.matrix_power(matrix, -2), atol=1e-5)
