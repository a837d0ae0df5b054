"""What PT-RS gains under phase noise, and what it costs without any."""

import functools
from typing import Any

import jax
import numpy as np

from benchmarks import tables, timing
from jaxphy import nr

CARRIER = nr.Carrier(120e3, num_prb=32)
GROUP = nr.UeGroup(nr.Dmrs((2, 11)), CARRIER.num_prb)
_CHANNEL = nr.TdlChannel("TDL-A30", doppler=75.0)
_MCS, _NUM_ANTENNAS, _SNRS_DB = 20, 2, (14.0, 18.0, 22.0, 30.0)
_BATCH = 50


def run() -> None:
    num_slots = 2000 if timing.on_gpu() else 100
    print(f"Block errors in {num_slots} slots of 32 PRBs at 120 kHz, with MCS {_MCS} (64-QAM).\n")
    choices = {"None": None} | {f"Every {n}": nr.Ptrs(n) for n in (1, 2, 4)}
    rows = (
        [
            f"{linewidth:g}",
            name,
            *(f"{error_rate(ptrs, linewidth, x, num_slots):.1%}" for x in _SNRS_DB),
        ]
        for linewidth in (0, 100, 300)
        for name, ptrs in choices.items()
    )
    tables.print_table(["Linewidth, Hz", "PT-RS symbols", *(f"{x:g} dB" for x in _SNRS_DB)], rows)


def error_rate(ptrs: nr.Ptrs | None, linewidth: float, snr_db: float, num_slots: int) -> float:
    pusch, keys = nr.Pusch(GROUP, _MCS, ptrs=ptrs), jax.random.split(jax.random.key(5), num_slots)
    batches = keys.reshape(-1, min(_BATCH, num_slots))
    return 1 - float(np.mean([_passes(own, pusch, linewidth, snr_db) for own in batches]))


def with_phase_noise(key: jax.Array, tx_grid: jax.Array, linewidth: Any) -> jax.Array:
    """A free-running oscillator, whose phase is a random walk. It turns the samples in time."""
    samples = nr.ofdm_modulate(tx_grid, CARRIER)
    oscillator = nr.UeChannel("AWGN", linewidth=linewidth)
    turned = nr.propagate(key, samples, CARRIER, oscillator, num_antennas=1)
    return nr.ofdm_demodulate(turned, CARRIER)


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, None, None, None))
def _passes(key: jax.Array, pusch: nr.Pusch, linewidth: Any, snr_db: Any) -> jax.Array:
    bits_key, phase_key, channel_key, noise_key = jax.random.split(key, 4)
    spacing = CARRIER.subcarrier_spacing
    sent = with_phase_noise(
        phase_key, nr.transmit(nr.random_bits(bits_key, pusch), pusch), linewidth
    )
    h = nr.sample_channel(
        channel_key, GROUP, _CHANNEL, num_antennas=_NUM_ANTENNAS, subcarrier_spacing=spacing
    )
    rx_grid = nr.apply_channel(noise_key, sent, h, snr_db)
    return nr.receive(rx_grid, pusch, subcarrier_spacing=spacing).crc_ok
