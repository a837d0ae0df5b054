import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import fixed
from pallas_kernels.shared.fourier import sizes
from tests import vectors
from tests.fixed import model

thorough = functools.partial(pytest.param, marks=pytest.mark.thorough)
GOLDEN_MODES = {
    "full_even": (fixed.fft, "full", "half_even", "saturate"),
    "full_up": (fixed.fft, "full", "half_up", "saturate"),
    "full_floor": (fixed.fft, "full", "floor", "saturate"),
    "alt_even": (fixed.fft, "alternate", "half_even", "saturate"),
    "alt_even_wrap": (fixed.fft, "alternate", "half_even", "wrap"),
    "block_even": (fixed.fft, "block", "half_even", "saturate"),
    "block_even_inverse": (fixed.ifft, "block", "half_even", "saturate"),
}


def assert_same(result, expected):
    assert [leaf.dtype for leaf in jax.tree.leaves(result)] == [np.int16, np.int32, np.int32]
    for found, wanted in zip(jax.tree.leaves(result), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("size", [8, pytest.param(64, marks=pytest.mark.repeats), thorough(1024)])
@pytest.mark.parametrize("mode", GOLDEN_MODES)
def test_matches_the_golden_vectors(run, mode, size):
    golden = vectors.arrays("fft/golden_int16.npz")
    transform, shifts, rounding, overflow = GOLDEN_MODES[mode]
    options = {"shifts": shifts, "rounding": rounding, "overflow": overflow}
    result = run(transform, golden[f"x_{size}"], **options, implementation=run.implementation)
    assert_same(result, [golden[f"{mode}_{key}_{size}"] for key in ("y", "exponent", "overflows")])


@pytest.mark.parametrize(
    ("size", "shifts", "rounding"),
    [
        (2, "full", "half_even"),
        (128, (2, 0, 1, 1, 0, 2, 1), "half_even"),
        thorough(4, "block", "floor"),
        thorough(16, "alternate", "half_up"),
        thorough(32, "block", "half_up"),
        thorough(256, "full", "half_even"),
        thorough(512, "block", "half_even"),
        thorough(2048, "alternate", "floor"),
        thorough(2048, "block", "half_up"),
        thorough(4096, "full", "half_even"),
        thorough(4096, "block", "half_even"),
    ],
)
def test_every_size_of_the_kernel_matches_the_rule(run, size, shifts, rounding):
    x = model.signals(size)
    result = run(fixed.fft, x, shifts=shifts, rounding=rounding, implementation=run.implementation)
    assert_same(result, model.fft(x, shifts, rounding))


@pytest.mark.parametrize("rounding", ["half_even", thorough("half_up"), thorough("floor")])
@pytest.mark.parametrize("shifts", [(0, 2), thorough((1, 0) * 6)])
def test_wrapping_matches_the_rule(run, shifts, rounding):
    x, options = model.signals(2 ** len(shifts)), {"rounding": rounding, "overflow": "wrap"}
    result = run(fixed.fft, x, shifts=shifts, **options, implementation=run.implementation)
    assert_same(result, model.fft(x, shifts, rounding, "wrap"))


@pytest.mark.parametrize(("size", "shifts"), [(8192, "alternate"), (65536, "block")])
def test_large_sizes_match_the_rule(size, shifts):
    x = model.signals(size)
    assert_same(fixed.fft(x, shifts), model.fft(x, shifts))


@pytest.mark.parametrize("rounding", model.ROUND)
def test_block_scaling_switches_at_its_thresholds(run, rounding):
    peaks = [13567, -13568, 13568, -13569, 27135, -27136, 27136, -27137]
    x = np.array([[[1, 0], [0, peak]] for peak in peaks], np.int16)
    result = run(fixed.fft, x, rounding=rounding, implementation=run.implementation)
    np.testing.assert_array_equal(result.exponent, [0, 0, 1, 1, 1, 1, 2, 2])
    assert_same(result, model.fft(x, "block", rounding))


@pytest.mark.parametrize("size", [64, 128, 1024, 4096])
@pytest.mark.parametrize("shifts", ["full", "block"])
def test_beats_cmsis_on_gaussian_input(size, shifts):
    cmsis = vectors.arrays("fft/cmsis_q15.npz")
    x = cmsis[f"x_{size}"][:2]
    forward = model.sqnr_db(fixed.fft(x, shifts), np.fft.fft(model.as_complex(x)))
    inverse = model.sqnr_db(fixed.ifft(x, shifts), size * np.fft.ifft(model.as_complex(x)))
    assert (forward > cmsis[f"sqnr_fft_{size}"][:2] + 6).all()
    assert (inverse > cmsis[f"sqnr_ifft_{size}"][:2] + 6).all()


@pytest.mark.parametrize("shifts", ["block", "alternate"])
def test_stages_are_those_of_an_in_place_fft(shifts):
    x = model.signals(32)
    values, *tallies = model.fft_stages(x, shifts, "half_up", "wrap")
    assert_same(fixed.fft_stages(x, shifts, "half_up", "wrap"), [values, *tallies])
    inverse = fixed.fft_stages(
        x[..., ::-1].swapaxes(0, 1), shifts, "half_up", "wrap", axis=0, inverse=True
    )
    assert_same(inverse, [values[..., ::-1], *tallies])


def test_twiddles_are_exact_at_one_and_minus_j():
    table = np.asarray(fixed.twiddles(65536))
    assert table[[0, 8192, 16384]].tolist() == [[32768, 0], [23170, -23170], [0, -32768]]
    exact = 32768 * np.exp(-2j * np.pi * np.arange(32768) / 65536)
    assert abs(table - np.stack([exact.real, exact.imag], axis=-1)).max() < 0.5


@pytest.mark.smoke
def test_any_axis_and_nested_vmap_keep_entries_apart(run):
    x = np.stack([model.signals(16, seed) for seed in range(6)]).reshape(2, 3, 7, 16, 2)
    values, exponent, overflows = model.fft(x.reshape(-1, 16, 2), "alternate")
    one = functools.partial(
        fixed.fft, shifts="alternate", axis=0, implementation=run.implementation
    )
    result = run(jax.vmap(jax.vmap(one)), x.swapaxes(2, 3))
    tallies = [tally.reshape(2, 3, 7) for tally in (exponent, overflows)]
    assert_same(result, [values.reshape(x.shape).swapaxes(2, 3), *tallies])


def test_a_batch_too_large_for_one_index_is_launched_by_entry(run_kernel, monkeypatch):
    x = np.stack([model.signals(4, seed) for seed in range(3)])
    monkeypatch.setattr(sizes, "MAX_INDEX", x[0].size)
    result = run_kernel(jax.vmap(functools.partial(fixed.fft, implementation="pallas")), x)
    expected = zip(*(model.fft(entry, "block") for entry in x), strict=True)
    assert_same(result, map(np.stack, expected))


def test_an_empty_batch_gives_empty_results():
    result = fixed.fft(np.zeros((3, 0, 8, 2), np.int16))
    assert [leaf.shape for leaf in jax.tree.leaves(result)] == [(3, 0, 8, 2), (3, 0), (3, 0)]


def test_x64_changes_nothing(run):
    x = model.signals(8)
    with jax.enable_x64(True):
        for shifts in ("block", "alternate"):
            result = run(fixed.fft, x, shifts=shifts, implementation=run.implementation)
            assert_same(result, model.fft(x, shifts))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.zeros((8, 2), np.int32), {}, "x must be int16, got int32"),
        (np.zeros(8, np.complex64), {}, "fixed.quantize"),
        ([[40000, 0], [0, 0]], {}, "x must be in -32768..32767"),
        (np.zeros((2, 8), np.int16), {}, "real and imaginary parts last"),
        (np.zeros((12, 2), np.int16), {}, "fixed.dft takes any small size"),
        (np.zeros((1, 2), np.int16), {}, "power of two in 2..65536"),
        (np.zeros((2**17, 2), np.int16), {}, "power of two in 2..65536"),
        (np.zeros((8, 2), np.int16), {"axis": -1}, "last axis of samples is -2"),
        (np.zeros((8, 2), np.int16), {"axis": 2}, "axis must be in -2..1"),
        (np.zeros((8, 2), np.int16), {"shifts": "none"}, "shifts must be one of"),
        (np.zeros((8, 2), np.int16), {"shifts": (1, 1)}, "each of the 3 stages"),
        (np.zeros((8, 2), np.int16), {"shifts": (1, 1, 3)}, "each of shifts must be in 0..2"),
        (np.zeros((8, 2), np.int16), {"rounding": "up"}, "rounding must be one of"),
        (np.zeros((8, 2), np.int16), {"overflow": "clip"}, "overflow must be one of"),
    ],
)
def test_bad_arguments_are_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        fixed.fft(x, **options)


@pytest.mark.kernel
def test_the_kernel_says_why_it_declines_a_size():
    with pytest.raises(NotImplementedError, match="up to 4096, and not 8192"):
        fixed.fft(jnp.zeros((8192, 2), jnp.int16), implementation="pallas")
