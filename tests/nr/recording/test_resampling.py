import numpy as np
import pytest

from jaxphy import nr
from jaxphy.nr.recording.resampling import ratio_of, resampled
from jaxphy.nr.recording.samples import Recording
from tests import reference
from tests.nr.recording.scenes import tone

RATES = [(25e6, 23.04e6), (20e6, 30.72e6), (61.44e6, 7.68e6), (23.04e6, 23.04e6)]


@pytest.mark.parametrize(("old", "new"), RATES)
@pytest.mark.parametrize("share", [-0.45, 0.01, 0.45])
def test_a_tone_keeps_its_frequency_and_phase(old, new, share):
    frequency = share * min(old, new)
    made = nr.resample(tone(frequency, 8000, old), old, new)
    assert (made.dtype, len(made)) == (np.complex64, np.ceil(8000 * new / old))
    assert reference.error_db(made[100:-100], tone(frequency, len(made), new)[100:-100]) < -70


def test_what_lies_outside_the_new_band_is_removed():
    assert abs(nr.resample(tone(5e6, 8000, 25e6), 25e6, 7.68e6)[100:-100]).max() < 1e-3


@pytest.mark.parametrize(("old", "new"), RATES)
def test_any_stretch_is_that_of_the_whole(old, new):
    pairs = (1000 * reference.noise((2, 5000, 2)).real).astype(np.int16)
    whole, lazy = nr.resample(pairs, old, new), resampled(Recording.of(pairs), ratio_of(old, new))
    padded = np.pad(whole, ((0, 0), (50, 300)))
    for start in (-50, 233, whole.shape[1] - 100):
        np.testing.assert_allclose(
            lazy.read(start, 300), padded[:, 50 + start :][:, :300], atol=0.01
        )


def test_a_rate_in_megahertz_is_refused():
    with pytest.raises(ValueError, match="both rates in Hz"):
        nr.resample(np.ones(9, complex), 25, 23.04e6)
