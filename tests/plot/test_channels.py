import matplotlib.pyplot as plt
import numpy as np
import pytest

from jaxphy import nr, plot


def test_gain_and_phase_are_drawn_for_the_chosen_antenna():
    turns = -0.1 * np.arange(24)
    h = np.ones((2, 3, 1, 24), complex)
    h[1, 2, 0] = 10 * np.exp(2j * np.pi * turns)
    figure = plot.channel_estimate(h, h[:, :, 0], antenna=1)
    gain, phase = figure.axes
    assert len(gain.lines) == 6
    np.testing.assert_allclose(gain.lines[2].get_ydata(), 20)
    np.testing.assert_allclose(phase.lines[2].get_ydata(), turns, atol=1e-9)
    np.testing.assert_allclose(phase.lines[5].get_ydata(), turns, atol=1e-9)
    plt.close(figure)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"h": np.ones((2, 2, 1, 1, 12))}, "one entry of a batch"),
        ({"h": nr.ChannelEstimate(0, 0, 0)}, r"got ChannelEstimate; pass a field, such as \.h"),
        ({"antenna": 2}, r"antenna must be in 0\.\.1"),
        ({"true_channel": np.ones(12)}, "true_channel must have shape"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        plot.channel_estimate(**({"h": np.ones((2, 1, 1, 12))} | arguments))
