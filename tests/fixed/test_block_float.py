import jax
import numpy as np
import pytest

from jaxphy import fixed
from tests import vectors
from tests.fixed import model


@pytest.mark.parametrize("width", [8, 9, 12, 14, 16])
@pytest.mark.smoke
def test_matches_srsran_byte_for_byte(width):
    case = vectors.arrays("fft/oran_bfp.npz")
    packed, decoded = case[f"bytes_{width}"], case[f"decoded_{width}"]
    np.testing.assert_array_equal(fixed.bfp_compress(case["iq"], width), packed, strict=True)
    np.testing.assert_array_equal(fixed.bfp_decompress(packed, width), decoded, strict=True)


@pytest.mark.parametrize("width", range(1, 17))
def test_every_width_follows_the_rule_at_every_boundary(width):
    rng = np.random.default_rng(width)
    peaks = [v for bits in range(16) for v in (2**bits - 1, 2**bits, -(2**bits), -(2**bits) - 1)]
    peaks = np.clip(peaks, -32768, 32767)[:, None]
    iq = (peaks * rng.uniform(-0.9, 0.9, (64, 24))).astype(np.int16)
    iq[np.arange(64), np.arange(64) % 24] = peaks[:, 0]
    expected = np.array([model.bfp_compress(block, width) for block in iq], np.uint8)
    np.testing.assert_array_equal(
        fixed.bfp_compress(iq.reshape(4, 16, 12, 2), width), expected.reshape(4, 16, -1)
    )
    exponents = expected[:, :1]
    decoded = fixed.bfp_decompress(expected, width)
    np.testing.assert_array_equal(decoded.reshape(64, 24), iq >> exponents << exponents)


def test_reserved_bits_are_ignored():
    assert fixed.bfp_decompress([0xF2] + [3] * 24, width=8).tolist() == [[12, 12]] * 12


def test_a_sample_beyond_int16_is_refused_or_saturates():
    packed = np.array([15] + [1, 0xFE] * 12, np.uint8)
    with pytest.raises(ValueError, match="beyond int16"):
        fixed.bfp_decompress(packed, width=8)
    blocks = np.stack([packed, packed & 7])
    assert jax.jit(lambda p: fixed.bfp_valid(p, 8))(blocks).tolist() == [False, True]
    assert jax.jit(lambda p: fixed.bfp_decompress(p, 8))(packed).tolist() == [[32767, -32768]] * 12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fixed.bfp_compress(np.zeros((12, 2), np.int16), 0), "width must be in 1..16"),
        (lambda: fixed.bfp_compress(np.zeros((24, 2), np.int16)), "reshape its subcarriers"),
        (lambda: fixed.bfp_compress(np.zeros((12, 2))), "iq must be int16"),
        (lambda: fixed.bfp_decompress(bytes(28)), "np.frombuffer"),
        (lambda: fixed.bfp_decompress(np.zeros(43, np.uint8)), "28. bytes at width=9"),
        (lambda: fixed.bfp_decompress(np.zeros(28, np.int8)), "packed must be uint8"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
