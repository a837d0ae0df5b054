"""The estimators' error on slots that none was tuned on, beside that of Sionna's LMMSE."""

import importlib.util
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from benchmarks.tables import print_table
from jaxphy import nr
from jaxphy.nr.channels.profiles import profile_of
from jaxphy.nr.grid.numerology import symbol_period

_SEED, _SPACING, _N_ID, _NUM_SLOTS = 20261229, 30e3, 41, 32
_SIZES = ((2, 1, 2), (6, 4, 4), (12, 2, 4), (20, 1, 2))  # PRBs, layers and antennas


class Case(NamedTuple):
    group: nr.UeGroup
    channel: nr.TdlChannel
    snr_db: float
    slots: nr.SimulatedSlot

    def error_db(self, h: Any) -> float:
        truth = np.asarray(self.slots.h)
        return 10 * np.log10(np.mean(abs(np.asarray(h) - truth) ** 2) / np.mean(abs(truth) ** 2))


def cases() -> Iterator[Case]:
    """Three of each size, from the ranges of the slots that the adaptive one was tuned on."""
    rng = np.random.default_rng(_SEED)
    for num_prb, num_layers, num_antennas in _SIZES:
        group = nr.UeGroup(nr.Dmrs((2, 11)), num_prb, ports=range(num_layers), n_id=_N_ID)
        for model in ("TDL-A", "TDL-B", "TDL-C"):
            spread, doppler = (round(10 ** rng.uniform(*span)) for span in ((1.5, 2.7), (1, 2.9)))
            channel = nr.TdlChannel(model, spread * 1e-9, doppler=doppler)
            snr_db = float(rng.integers(0, 31))
            keys = jax.random.split(jax.random.key(rng.integers(2**31)), _NUM_SLOTS)
            slots = nr.simulate_slot(keys, group, channel, num_antennas=num_antennas, snr_db=snr_db)
            yield Case(group, channel, snr_db, slots)


def run() -> None:
    if not importlib.util.find_spec("sionna"):
        print('Skipped: it needs Sionna, which `pip install ".[sionna]"` brings.\n')
        return
    settings = ["Channel", "Spread, ns", "Doppler, Hz", "SNR, dB", "PRBs", "Layers"]
    print_table([*settings, "Sionna's LMMSE", "Default", "Adaptive"], map(_row, cases()))


def _row(case: Case) -> list[Any]:
    group, channel, snr_db, slots = case
    ours = nr.channel_state(slots.rx_grid, group).h, nr.estimate_adaptive(slots.rx_grid, group).h
    return [
        channel.model,
        round(1e9 * float(np.asarray(channel.delay_spread))),
        round(float(channel.doppler)),
        round(snr_db),
        group.num_prb,
        group.num_layers,
        *(f"{case.error_db(h):.2f}" for h in (_sionnas_lmmse(case), *ours)),
    ]


def _sionnas_lmmse(case: Case) -> np.ndarray:
    """Frequency first, which is its better order, and told the true statistics."""
    import torch
    from sionna.phy import config
    from sionna.phy.nr import PUSCHConfig, PUSCHLMMSEChannelEstimator, PUSCHTransmitter

    config.device = "cpu"
    pusch = PUSCHConfig()
    pusch.carrier.subcarrier_spacing, pusch.carrier.n_cell_id = round(_SPACING / 1e3), _N_ID
    pusch.carrier.n_size_grid = case.group.num_prb
    pusch.num_antenna_ports = pusch.num_layers = case.group.num_layers
    pusch.dmrs.additional_position = 1
    estimator = PUSCHLMMSEChannelEstimator(
        PUSCHTransmitter(pusch).resource_grid,
        pusch.dmrs.length,
        pusch.dmrs.additional_position,
        pusch.dmrs.num_cdm_groups_without_data,
        *(torch.from_numpy(x.astype(np.complex64)) for x in _covariances(case)),
        order="f-t",
    )
    received = torch.from_numpy(np.array(nr.export_grid(case.slots.rx_grid, "sionna")))
    return estimator(received, 10 ** (-case.snr_db / 10))[0].numpy().reshape(case.slots.h.shape)


def _covariances(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Over symbols, and over subcarriers."""
    profile, symbols = (
        profile_of(case.channel.model),
        np.arange(14) * symbol_period(extended_cp=False) / _SPACING,
    )
    lags = np.subtract.outer(symbols, symbols)
    frequencies = _SPACING * np.arange(12 * case.group.num_prb)
    delays = profile.delays * np.asarray(case.channel.delay_spread, float)
    paths = np.exp(-2j * np.pi * np.outer(frequencies, delays))
    jakes = scipy.special.j0(2 * np.pi * float(case.channel.doppler) * lags)
    return jakes, paths * profile.powers @ paths.conj().T
