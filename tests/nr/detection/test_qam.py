import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from jaxphy import nr
from tests.reference import noise

# One axis of each constellation, as TS 38.211 §5.1 writes it.
AXES = {
    2: lambda s: s[0] / 2**0.5,
    4: lambda s: s[0] * (2 - s[1]) / 10**0.5,
    6: lambda s: s[0] * (4 - s[1] * (2 - s[2])) / 42**0.5,
    8: lambda s: s[0] * (8 - s[1] * (4 - s[2] * (2 - s[3]))) / 170**0.5,
}


def constellation(order):
    labels = np.array(list(itertools.product((0, 1), repeat=order)))
    signs = 1 - 2 * labels.T
    return labels, AXES[order](signs[0::2]) + 1j * AXES[order](signs[1::2])


@pytest.mark.parametrize("order", AXES)
def test_modulation_is_the_standards(order):
    labels, points = constellation(order)
    np.testing.assert_allclose(nr.modulate(labels.ravel(), order), points, atol=1e-6)


@pytest.mark.parametrize("order", AXES)
@pytest.mark.parametrize(("method", "combine"), [("exact", logsumexp), ("maxlog", np.max)])
def test_llrs_match_a_search_of_the_whole_constellation(order, method, combine):
    labels, points = constellation(order)
    symbols, variance = noise((2, 50)), np.geomspace(1e-4, 30, 50)
    scores = -(abs(symbols[..., None] - points) ** 2) / variance[:, None]
    expected = [
        combine(scores[..., b == 0], -1) - combine(scores[..., b == 1], -1) for b in labels.T
    ]
    llr = np.asarray(nr.demap(symbols, variance, order, method)).reshape(2, 50, order)
    assert (abs(llr - np.stack(expected, -1)) < 1e-5 * (1 + 1 / variance[:, None])).all()


def test_pi_over_2_bpsk_is_the_standards_and_has_exact_llrs():
    bits = np.random.default_rng(0).integers(0, 2, (2, 7))
    zero = 1j ** (np.arange(7) % 2) * (1 + 1j) / 2**0.5
    np.testing.assert_allclose(nr.modulate(bits, 1), (1 - 2 * bits) * zero, atol=1e-6)
    symbols = noise((2, 7))
    expected = (abs(symbols + zero) ** 2 - abs(symbols - zero) ** 2) / 0.3
    np.testing.assert_allclose(nr.demap(symbols, 0.3, 1), expected, atol=1e-5)


def test_extreme_variances_keep_llrs_and_their_gradients_finite():
    labels, points = constellation(6)
    variance = np.float32([[0], [1e-30], [1e-9], [1e30]])
    symbols = np.tile(points.astype(np.complex64), (4, 1))
    llr = np.asarray(nr.demap(symbols, variance, 6))
    assert np.isfinite(llr).all()
    assert ((llr[:3] < 0) == labels.ravel()).all()
    assert abs(llr[3]).max() < 1e-6
    gradients = jax.grad(lambda *x: nr.demap(*x, 6).sum(), (0, 1))(symbols, variance)
    assert all(np.isfinite(x).all() for x in gradients)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nr.modulate([0, 1, 1], 2), "multiple of 2"),
        (lambda: nr.modulate([0, 1], 64), "counts bits"),
        (lambda: nr.demap([1j, 1], [1, 1, 1], 2), "must broadcast"),
        (lambda: nr.demap([1j], -3.0, 2), "cannot be negative"),
        (lambda: nr.demap([1j], 1.0, 2, "app"), "'exact', 'maxlog'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
