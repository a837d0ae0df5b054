"""The SNR for 10% block errors of `receive`, beside that of its stages called one by one in XLA."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import tables, timing
from jaxphy import nr

_NUM_PRB = 24
_CARRIER = nr.Carrier(30e3, num_prb=_NUM_PRB)
_TWO, _THREE = nr.Dmrs((2, 11)), nr.Dmrs((2, 7, 11))
_SNRS_DB = np.arange(0, 40, 0.5)


class Link(NamedTuple):
    dmrs: nr.Dmrs
    mcs: int = 16
    ports: tuple[int, ...] = (0, 1)
    doppler: float = 100.0
    offset: float = 0.0  # in the time samples, so that the subcarriers leak
    interferer: float = 0.0  # its amplitude
    mcs_table: Any = "qam64"

    @property
    def pusch(self) -> nr.Pusch:
        group = nr.UeGroup(self.dmrs, _NUM_PRB, ports=self.ports)
        return nr.Pusch(group, self.mcs, mcs_table=self.mcs_table)


LINKS = {
    "16-QAM, 2 layers, 100 Hz of Doppler": Link(_TWO),
    "256-QAM, 4 layers": Link(_TWO, 22, (0, 1, 2, 3), mcs_table="qam256"),
    "500 Hz of Doppler": Link(_TWO, doppler=500.0),
    "2 kHz of offset": Link(_THREE, 22, offset=2e3),
    "2 kHz of offset and 500 Hz of Doppler": Link(_THREE, doppler=500.0, offset=2e3),
    "Double symbols, 1 kHz of offset": Link(nr.Dmrs((2, 3, 10, 11), 2), 20, (0, 4), offset=1e3),
    "IRC, an interferer as strong as a layer": Link(_TWO, interferer=1.0),
}


def run() -> None:
    num_slots = 4096 if timing.on_gpu() else 256
    print(f"{num_slots} slots a point, of {_NUM_PRB} PRBs and 4 antennas on TDL-C at 300 ns.\n")
    tables.print_table(
        ["Link", "`receive`, dB", "Stages, dB"],
        (
            [name, *(f"{needed_db(link, way, num_slots):.3f}" for way in (fused, by_stages))]
            for name, link in LINKS.items()
        ),
    )


def fused(rx_grid: jax.Array, link: Link) -> jax.Array:
    return nr.receive(rx_grid, link.pusch, equalizer="irc" if link.interferer else "mmse").crc_ok


def by_stages(rx_grid: jax.Array, link: Link) -> jax.Array:
    group, (block,) = link.pusch.group, link.pusch.blocks
    assert block
    if link.interferer:
        # `receive` prepares the covariance for IRC, which no public stage does.
        (llr,) = nr.receive(rx_grid, link.pusch, equalizer="irc", implementation="xla").llr
        return nr.decode(llr, block).crc_ok
    state: Any = nr.channel_state(rx_grid, group, implementation="xla")
    equalized = nr.equalize(
        state.allocation, state.h, state.noise_var, error_var=state.error_var, implementation="xla"
    )
    (data,) = nr.extract_symbols(equalized, group)
    return nr.decode(nr.demap(data.symbols, data.noise_var, block.modulation_order), block).crc_ok


def needed_db(link: Link, receive: Callable[[jax.Array, Link], jax.Array], num_slots: int) -> float:
    """Interpolated on a log scale between two points. Every receiver gets the same slots."""
    batches = jax.random.split(jax.random.key(7), (num_slots // 256, 4, 256))
    count_passed = jax.jit(lambda keys, snr_db: receive(_slots(keys, link, snr_db), link).sum())

    def error_rate(point: int) -> float:
        return 1 - sum(int(count_passed(keys, _SNRS_DB[point])) for keys in batches) / num_slots

    low, high = 0, len(_SNRS_DB) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if error_rate(middle) <= 0.1 else (middle, high)
    rates = np.log([error_rate(high), error_rate(low)])
    return float(np.interp(np.log(0.1), rates, _SNRS_DB[[high, low]], left=np.inf))


def _slots(keys: jax.Array, link: Link, snr_db: jax.Array) -> jax.Array:
    pusch, (bit_keys, channel_keys, noise_keys, other_keys) = link.pusch, keys
    h = nr.sample_channel(
        channel_keys, pusch.group, nr.TdlChannel("TDL-C", 300e-9, doppler=link.doppler)
    )
    rx_grid = nr.apply_channel(
        noise_keys, nr.transmit(nr.random_bits(bit_keys, pusch), pusch), h, snr_db
    )
    if link.interferer:
        other = nr.UeGroup(nr.Dmrs((0,)), _NUM_PRB, n_id=99)
        rx_grid += (
            link.interferer
            * nr.simulate_slot(other_keys, other, nr.TdlChannel("TDL-A30"), snr_db=100.0).rx_grid
        )
    if link.offset:
        samples = nr.ofdm_modulate(rx_grid, _CARRIER)
        turns = link.offset / _CARRIER.sample_rate * np.arange(samples.shape[-1])
        rx_grid = nr.ofdm_demodulate(
            samples * np.exp(2j * np.pi * turns).astype(np.complex64), _CARRIER
        )
    return jnp.stack([rx_grid.real, rx_grid.imag], axis=-1).astype(jnp.float16)
