"""Recordings with known timing. They share few shapes, as each one compiles the search again."""

import functools

import numpy as np

from jaxphy import nr
from tests.reference import noise

CARRIER = nr.Carrier(30e3, 11, 256, 3.5e9)
SLOT = CARRIER.num_samples()
GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 4, start_prb=3, slot_number=7, n_id=41)
PUSCH = nr.Pusch(GROUP, 10, rnti=0x4601, n_id=41)
SETTINGS = {
    "dmrs_symbols": [2, 11],
    "num_prb": 4,
    "start_prb": 3,
    "slot_number": 7,
    "n_id": 41,
    "mcs": 10,
    "rnti": 0x4601,
    "bwp_num_prb": 11,
    "sample_rate": 7.68e6,
    "carrier_frequency": 3.5e9,
}
GAINS = np.array([[1], [0.3 - 0.6j]])


@functools.cache
def sent(pusch=PUSCH, seed=0):
    """The bits, and one layer's grid across the carrier."""
    bits = np.random.default_rng(seed).integers(2, size=pusch.blocks[0].size)
    return bits, on_carrier(nr.transmit(bits, pusch), pusch.group)


def on_carrier(allocation, group):
    first = 12 * int(group.start_prb)
    beside = (first, CARRIER.num_subcarriers - first - 12 * group.num_prb)
    return np.pad(allocation, ((0, 0), (0, 0), beside))


def with_random_data(group):
    """A grid that needs no encoder."""
    data = 1j ** np.random.default_rng(5).integers(4, size=(1, 14, 12 * group.num_prb))
    data[:, list(group.dmrs.symbols)] = 0
    return on_carrier(data + np.asarray(nr.dmrs_grid(group)), group)


def heard(grid, snr_db=20, seed=1):
    return GAINS[..., None] * grid + noise((2, *grid.shape[1:]), seed) * 10 ** (-snr_db / 20)


def record(grids, offset=0.0, length=4 * SLOT, snr_db=20, seed=1):
    """`grids` maps each start to the grid that is sent from there. Two antennas hear them."""
    samples = np.zeros((2, SLOT + length + SLOT), complex)
    for start, grid in grids.items():
        waveform = np.asarray(nr.ofdm_modulate(grid, CARRIER))
        samples[:, SLOT + start : 2 * SLOT + start] += GAINS * waveform
    samples = samples[:, SLOT:-SLOT] * tone(offset, length)
    return (samples + noise(samples.shape, seed) * 10 ** (-snr_db / 20)).astype(np.complex64)


def tone(frequency, length, rate=CARRIER.sample_rate):
    return np.exp(2j * np.pi * frequency / rate * np.arange(length))
