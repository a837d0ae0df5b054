import jax
import numpy as np
import pytest

from jaxphy.nr.measurement import matrices


@pytest.fixture(params=["cpu", "gpu"], autouse=True)
def _as_on_each_backend(request, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)


def samples(size, count):
    return np.random.default_rng(size).normal(size=(5, size, count, 2)).view(complex)[..., 0]


@pytest.mark.parametrize("size", [1, 3, 8, 9])
def test_whitening_is_the_inverse_of_numpys_cholesky_factor(size):
    own = samples(size, 24)
    covariance = own @ own.mT.conj() / 48
    found = jax.jit(lambda x: matrices.whitening_of(x))(np.complex64(covariance))
    np.testing.assert_allclose(found, np.linalg.inv(np.linalg.cholesky(covariance)), atol=1e-4)


@pytest.mark.parametrize("size", [2, 4, 8])
def test_whitening_brings_a_lone_interferer_to_unit_power(size):
    direction = samples(size, 1)
    direction *= np.sqrt(size) / np.linalg.norm(direction, axis=1, keepdims=True)
    covariance = np.complex64(direction @ direction.mT.conj())
    found = np.asarray(jax.jit(lambda x: matrices.whitening_of(x))(covariance))
    np.testing.assert_allclose(np.linalg.norm(found @ direction, axis=1), 1, rtol=1e-3)


def test_the_product_is_numpys():
    left, right = np.split(np.complex64(samples(4, 8)), 2, axis=2)
    np.testing.assert_allclose(matrices.product(left, right), left @ right, atol=1e-5)
