import functools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from tests import vectors
from tests.reference import error_db, noise

thorough = functools.partial(pytest.param, marks=pytest.mark.thorough)
repeats = functools.partial(pytest.param, marks=pytest.mark.repeats)
SMALL = nr.Carrier(30e3, 3, frequency=3.50001e9)
CASES = [
    "scs15_carrier",
    "scs60_four_slots",
    *map(thorough, ["scs15", "scs30_two_slots", "scs30_slot1", "scs30_wide", "scs60_extended"]),
]


def vector_case(name):
    arrays = vectors.arrays("fft/nr_ofdm.npz")
    case = {key.removeprefix(f"{name}_"): value for key, value in arrays.items()}
    carrier = nr.Carrier(
        1e3 * case["scs_khz"],
        case["n_rb"],
        case["nfft"],
        case["carrier_hz"],
        bool(case["extended_cp"]),
    )
    unitary = case["waveform"] * np.float32(np.sqrt(carrier.fft_size))
    return carrier, int(case["slot"]), case["grid"], unitary, case["cp"]


def test_a_replaced_carrier_is_checked_again():
    assert SMALL.replace(num_prb=4) == nr.Carrier(30e3, 4, 128, frequency=3.50001e9)
    assert SMALL.replace(num_prb=273, fft_size=None).fft_size == 4096
    with pytest.raises(ValueError, match="such as 4096, got 128"):
        SMALL.replace(num_prb=273)


def radio_samples(*shape, seed=0):
    return np.random.default_rng(seed).integers(-32768, 32768, (*shape, 2), np.int16)


def symbols_of(carrier, slot_number):
    """Each symbol's prefix and phase, from the standard's sums in units of T_c."""
    mu, per_slot = round(np.log2(carrier.subcarrier_spacing / 15e3)), 14 - 2 * carrier.extended_cp
    unit = Fraction(1, 480_000 * 4096)
    count = 0
    while True:
        time = 0
        for symbol in range(per_slot * 2**mu):
            normal = (144 * 64 >> mu) + (16 * 64 if symbol in (0, 7 * 2**mu) else 0)
            prefix = (512 * 64 >> mu if carrier.extended_cp else normal) * unit
            turns = Fraction(carrier.frequency) * (time + prefix) % 1
            if count >= slot_number * per_slot:
                yield int(prefix * int(carrier.sample_rate)), np.exp(-2j * np.pi * float(turns))
            time, count = time + prefix + (2048 * 64 >> mu) * unit, count + 1


def demodulated(samples, carrier, slot_number=0, advance=0):
    size, at, grid = carrier.fft_size, 0, []
    k = np.arange(12 * carrier.num_prb) - 6 * carrier.num_prb
    for prefix, phase in symbols_of(carrier, slot_number):
        if at == samples.shape[-1]:
            return np.stack(grid, axis=-2)
        window = samples[..., at + prefix - advance :][..., :size].astype(complex)
        ramp = np.exp(2j * np.pi * k * advance / size)
        grid.append(np.fft.fft(window, norm="ortho")[..., k] * ramp / phase)
        at += prefix + size


@pytest.mark.parametrize("name", CASES)
def test_modulation_matches_the_vectors(name):
    carrier, slot, grid, waveform, prefixes = vector_case(name)
    found = nr.ofdm_modulate(grid, carrier, slot)
    np.testing.assert_allclose(found, waveform, atol=1e-6 * abs(waveform).max(), strict=True)
    num_slots = len(grid) // carrier.symbols_per_slot
    np.testing.assert_array_equal(carrier.prefix_lengths(slot, num_slots), prefixes)


@pytest.mark.parametrize("name", CASES)
def test_demodulation_matches_the_vectors(run, name):
    carrier, slot, grid, waveform, _ = vector_case(name)
    options = {"carrier": carrier, "slot_number": slot, "implementation": run.implementation}
    np.testing.assert_allclose(run(nr.ofdm_demodulate, waveform, **options), grid, atol=1e-5)


@pytest.mark.parametrize(
    ("num_prb", "size", "advance"),
    [
        (31, 384, 27),
        *(thorough(size // 13, size, 5) for size in (256, 512, 640, 1920)),
        *(repeats(size // 13, size, 5) for size in (768, 1024, 1536, 2048)),
        thorough(191, 2304, 0),
        thorough(217, 3072, 100),
        thorough(273, 3840, 0),
        repeats(273, 4096, 0),
        thorough(275, 4096, 288),
    ],
)
def test_int16_at_every_kind_of_size_with_an_early_window(run, num_prb, size, advance):
    carrier = nr.Carrier(30e3, num_prb, size, frequency=3549.99e6)
    samples = radio_samples(2, 15 * size)
    options = {"window_advance": advance, "implementation": run.implementation}
    grid = run(nr.ofdm_demodulate, samples, carrier=carrier, slot_number=7, **options)
    assert error_db(grid, demodulated(samples @ [1, 1j], carrier, 7, advance)) < -120


@pytest.mark.parametrize(("spacing", "slot"), [(120e3, s) for s in (0, 3, 6, 79)] + [(60e3, 39)])
def test_long_prefixes_and_phases_follow_the_slot(spacing, slot):
    carrier, grid = nr.Carrier(spacing, 2, frequency=28_000_080_000.5), noise((3 * 14, 24))
    samples = np.asarray(nr.ofdm_modulate(grid, carrier, slot))
    assert len(samples) == carrier.num_samples(slot, 3)
    # A window at either end of the prefix finds the grid.
    for advance in (0, 9):
        assert error_db(demodulated(samples, carrier, slot, advance), grid) < -120
        found = nr.ofdm_demodulate(samples, carrier, slot, window_advance=advance)
        assert error_db(found, grid) < -120


def test_an_early_window_tolerates_an_early_arrival():
    grid = noise((14, 36))
    early = np.roll(nr.ofdm_modulate(grid, SMALL), -4)
    expected = grid * np.exp(2j * np.pi * 4 * (np.arange(36) - 18) / 128)
    assert error_db(nr.ofdm_demodulate(early, SMALL, window_advance=4), expected) < -120
    assert error_db(nr.ofdm_demodulate(early, SMALL), expected) > -30


def test_traced_slots_differ_by_entry_and_are_nan_out_of_range(run):
    samples, slots = radio_samples(4, 2, 1920), np.array([4, 19, 20, -1], np.int32)
    one = functools.partial(nr.ofdm_demodulate, implementation=run.implementation)
    grids = run(jax.vmap(lambda x, slot: one(x, SMALL, slot)), samples, slots)
    for index in (0, 1):
        expected = demodulated(samples[index] @ [1, 1j], SMALL, slots[index])
        assert error_db(grids[index], expected) < -120
    assert np.isnan(grids[2:]).all()


def test_an_array_of_slots_is_a_batch():
    carrier, grid = (
        nr.Carrier(60e3, 3, frequency=3.70002e9, extended_cp=True),
        noise((1, 2, 12, 36)),
    )
    slots = np.array([[1], [38], [40]])
    samples = np.asarray(jax.jit(nr.ofdm_modulate)(grid, carrier, slots))
    assert error_db(demodulated(samples[1], carrier, 38), grid[0]) < -120
    assert np.isnan(samples[2]).all()
    assert error_db(nr.ofdm_demodulate(samples[:2], carrier, slots[:2]), grid[[0, 0]]) < -120


@pytest.mark.parametrize("dtype", [np.float16, thorough(np.int8), thorough(np.float64)])
def test_pairs_of_other_types(run, dtype):
    pairs = (radio_samples(1920) >> 8).astype(dtype)
    grid = run(nr.ofdm_demodulate, pairs, carrier=SMALL, implementation=run.implementation)
    assert error_db(grid, demodulated(pairs.astype(float) @ [1, 1j], SMALL)) < -120


def test_derivatives_are_the_linear_maps_themselves(run):
    samples, direction, weights = noise(1920), noise(1920, seed=1), noise((14, 36), seed=2)
    demodulate = functools.partial(
        nr.ofdm_demodulate, carrier=SMALL, window_advance=3, implementation=run.implementation
    )

    def derivatives(samples):
        grid, tangent = jax.jvp(demodulate, (samples,), (direction,))
        return grid, tangent, jax.grad(lambda x: (demodulate(x) * weights).real.sum())(samples)

    _, tangent, gradient = run(derivatives, samples)
    expected = demodulated(direction, SMALL, advance=3)
    assert error_db(tangent, expected) < -120
    assert (gradient @ direction).real == pytest.approx((expected * weights).real.sum(), rel=1e-4)


def test_the_gradient_reaches_the_grid_through_both_calls():
    def energy(grid):
        return jnp.sum(abs(nr.ofdm_demodulate(nr.ofdm_modulate(grid, SMALL), SMALL)) ** 2)

    grid = noise((14, 36))
    assert error_db(jax.grad(energy)(grid), 2 * grid.conj()) < -110


def test_x64_changes_nothing(run):
    samples = radio_samples(1920)
    with jax.enable_x64(True):
        one = functools.partial(nr.ofdm_demodulate, implementation=run.implementation)
        grid = run(one, samples, SMALL, np.int64(3))
        assert nr.ofdm_modulate(grid.astype(complex), SMALL).dtype == grid.dtype == np.complex64
    assert error_db(grid, demodulated(samples @ [1, 1j], SMALL, 3)) < -120


def test_default_sizes_are_the_usual_ones():
    sizes = [nr.Carrier(15e3, num_prb).fft_size for num_prb in (1, 25, 52, 106, 273)]
    assert sizes == [128, 512, 1024, 2048, 4096]
    assert len({nr.Carrier(30e3, 273), nr.Carrier(30000, 273, 4096, 0)}) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nr.Carrier(30, 52), "60e3 or 120e3 Hz, got 30"),
        (lambda: nr.Carrier(30e3, 276), "num_prb must be in 1..275"),
        (lambda: nr.Carrier(30e3, 52, 1000), "multiple of 128 .* such as 1024"),
        (lambda: nr.Carrier(30e3, 32, 384), "above the 384 subcarriers"),
        (lambda: nr.Carrier(30e3, 52, frequency=np.nan), "frequency must be"),
        (lambda: nr.Carrier(30e3, 52, extended_cp=True), "needs a subcarrier_spacing of 60e3"),
        (lambda: nr.ofdm_modulate(noise((13, 36)), SMALL), "whole slots of 14 symbols"),
        (lambda: nr.ofdm_modulate(noise((14, 24)), SMALL), "36. for 3 PRBs"),
        (lambda: nr.ofdm_modulate(noise((14, 36)), 30e3), "carrier must be a Carrier"),
        (lambda: nr.ofdm_modulate(noise((14, 36)), SMALL, 20), "at 30 kHz must be in 0..19"),
        (lambda: nr.ofdm_modulate(noise((2, 2, 14, 36)), SMALL, [0, 1]), "an axis for each"),
        (lambda: nr.ofdm_demodulate(noise(1921), SMALL), "1920 or 3840 samples"),
        (lambda: nr.ofdm_demodulate(noise(0), SMALL), "such as 1920 samples"),
        (lambda: nr.ofdm_demodulate(np.zeros(3840, np.int16), SMALL), "tensor.unpack"),
        (lambda: nr.ofdm_demodulate(np.zeros((1920, 2), np.uint8), SMALL), "signed"),
        (lambda: nr.ofdm_demodulate(noise(1920), SMALL, window_advance=10), "in 0..9"),
        (
            lambda: jax.jit(nr.ofdm_modulate)(noise((14, 36)), nr.Carrier(60e3, 3), 1),
            "cannot be traced",
        ),
        (
            lambda: nr.ofdm_modulate(noise((2, 14, 36)), nr.Carrier(60e3, 3), [0, 1]),
            "agree modulo 2",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_capture_beyond_32_bit_indices_is_refused():
    def trace(num_slots):
        samples = jax.ShapeDtypeStruct((61440 * num_slots, 2), np.int16)
        return jax.eval_shape(nr.ofdm_demodulate, samples, nr.Carrier(30e3, 273))

    assert trace(2**31 // 61440).shape == (14 * 34952, 3276)
    with pytest.raises(ValueError, match="split the capture"):
        trace(2**31 // 61440 + 1)


def test_a_size_without_a_kernel_uses_xla():
    carrier, samples = nr.Carrier(30e3, 52, 896), noise(15 * 896)
    assert error_db(nr.ofdm_demodulate(samples, carrier), demodulated(samples, carrier)) < -120
    with pytest.raises(NotImplementedError, match="implementation='xla'"):
        nr.ofdm_demodulate(samples, carrier, implementation="pallas")
