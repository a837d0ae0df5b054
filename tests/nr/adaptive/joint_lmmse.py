"""The best linear estimator, told the true statistics: dense, in float64."""

import numpy as np
import scipy.special

from jaxphy import nr
from jaxphy.nr.channels.profiles import profiles

SPACING = 30e3


def covariances(channel, ue, width):
    """Over symbols and over subcarriers, for a profile without a line of sight."""
    profile = profiles()[channel.model]
    late, detuned = (
        float(offset[ue % len(offset)])
        for offset in (channel.timing_offset, channel.frequency_offset)
    )
    delays = profile.delays * float(channel.delay_spread or 1) + late
    lags = np.subtract.outer(np.arange(14), np.arange(14)) * 15 / 14 / SPACING
    paths = np.exp(-2j * np.pi * SPACING * np.outer(np.arange(width), delays))
    jakes = scipy.special.j0(2 * np.pi * float(channel.doppler) * lags)
    return jakes * np.exp(2j * np.pi * detuned * lags), paths * profile.powers @ paths.conj().T


def estimate(rx_grid, group, channel, noise_var):
    sent = np.asarray(nr.dmrs_grid(group))
    counts = group.layers_per_ue or (group.num_layers,)
    layers = [
        covariances(channel, ue, sent.shape[-1]) for ue in np.repeat(range(len(counts)), counts)
    ]
    t, f = np.nonzero(sent.any(0))
    pilots = sent[:, t, f]
    covariance = noise_var * np.eye(len(t)) + sum(
        np.outer(x, x.conj()) * time[np.ix_(t, t)] * frequency[np.ix_(f, f)]
        for x, (time, frequency) in zip(pilots, layers, strict=True)
    )
    whitened = rx_grid[..., t, f] @ np.linalg.inv(covariance).T
    h = [
        time[:, t] * (whitened * x.conj())[..., None, :] @ frequency[:, f].T
        for x, (time, frequency) in zip(pilots, layers, strict=True)
    ]
    return np.stack(h, axis=-3)
