"""A whole slot's estimate, and LDPC decoding, on the CPU beside Sionna's."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from benchmarks import ldpc, timing, workloads
from benchmarks.checks import require
from benchmarks.multipath import simulate_slot
from benchmarks.tables import print_table
from jaxphy import nr

_NUM_PRB, _NUM_ANTENNAS, _NUM_LAYERS, _N_ID = 273, 4, 4, 41
_NUM_WORDS, _EB_N0_DB = 64, 3.5  # Ten flooding iterations need that much.
_MAX_ERROR_DB = -15.0  # Least squares reaches about −20 dB here.


def run() -> None:
    if not importlib.util.find_spec("sionna"):
        print('Skipped: it needs Sionna, which `pip install ".[sionna]"` brings.\n')
        return
    print(f"{_NUM_PRB} PRBs, {_NUM_ANTENNAS} antennas, {_NUM_LAYERS} layers, on the CPU.\n")
    with jax.default_device(jax.devices("cpu")[0]):
        print_table(["Estimator", "Wall time, ms", "Speed-up", "NMSE, dB"], _rows())
        print(f"{_NUM_WORDS} words of k = 8448 and n = 16896, and 10 iterations.\n")
        print_table(["Decoder", "Wall time, ms", "Speed-up"], _decoder_rows())


def _rows() -> Iterator[list[str]]:
    import sionna
    import torch

    group = nr.UeGroup(workloads.TWO_SINGLE, _NUM_PRB, ports=range(_NUM_LAYERS), n_id=_N_ID)
    rx_grid, channel = simulate_slot(jax.random.key(0), group, _NUM_ANTENNAS, workloads.NOISE_VAR)
    truth = np.asarray(channel)[:, :, None]

    def measure(function: Callable[..., Any], *arguments: Any) -> tuple[float, str]:
        h = np.asarray(function(*arguments)).reshape(*truth.shape[:2], 14, -1)
        error_db = 10 * np.log10(np.mean(abs(h - truth) ** 2) / np.mean(abs(truth) ** 2))
        require(error_db < _MAX_ERROR_DB, f"{error_db:.1f} dB from the true channel")
        return timing.wall_seconds(function, [arguments]), f"{error_db:.1f}"

    received = torch.from_numpy(np.array(nr.export_grid(rx_grid, "sionna")))
    baseline, error = measure(_sionna_estimator(), received)
    yield [f"Sionna {sionna.__version__}, least squares", f"{baseline * 1e3:.2f}", "1×", error]
    for delay in ("fixed", "tracked"):
        estimate = jax.jit(functools.partial(_estimate_slot, delay=delay))
        seconds, error = measure(estimate, rx_grid, group, nr.design_filters())
        yield [
            f"jaxphy, {delay} delay",
            f"{seconds * 1e3:.2f}",
            f"{baseline / seconds:.1f}×",
            error,
        ]


def _decoder_rows() -> Iterator[list[str]]:
    """Each decodes the words of its own encoder. Only jaxphy descrambles and checks a CRC."""
    import torch
    from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder

    block, variance = ldpc.BLOCK, 10 ** (-_EB_N0_DB / 10)
    encoder = LDPC5GEncoder(block.size + 24, block.num_coded_bits)
    theirs = LDPC5GDecoder(encoder, cn_update="offset-minsum", num_iter=10)
    torch.manual_seed(0)
    messages = torch.randint(0, 2, (_NUM_WORDS, block.size + 24)).float()
    signs = 2 * encoder(messages) - 1
    logits = 2 * (signs + variance**0.5 * torch.randn_like(signs)) / variance
    require(torch.equal(theirs(logits), messages), "Sionna lost a word")
    baseline = timing.wall_seconds(theirs, [(logits,)])
    yield ["Sionna, flooding offset min-sum", f"{baseline * 1e3:,.0f}", "1×"]

    bits, llr = ldpc.noisy_words(jax.random.key(0), _NUM_WORDS, _EB_N0_DB)
    ours = jax.jit(functools.partial(nr.decode, block=block, num_iterations=10, early_stop=False))
    require((ours(llr).bits == bits).all(), "a word was not decoded")
    seconds = timing.wall_seconds(ours, [(llr,)])
    yield ["jaxphy", f"{seconds * 1e3:,.0f}", f"{baseline / seconds:.0f}×"]


def _estimate_slot(rx_grid: Any, group: nr.UeGroup, filters: nr.Filters, delay: Any) -> jax.Array:
    return nr.interpolate_time(nr.estimate_channel(rx_grid, group, filters, delay=delay).h, group)


def _sionna_estimator() -> Callable[[Any], Any]:
    from sionna.phy import config
    from sionna.phy.nr import PUSCHConfig, PUSCHLSChannelEstimator, PUSCHTransmitter

    config.device = "cpu"
    pusch = PUSCHConfig()
    pusch.carrier.subcarrier_spacing = 30
    pusch.carrier.n_size_grid = _NUM_PRB
    pusch.carrier.n_cell_id = _N_ID
    pusch.num_antenna_ports = pusch.num_layers = _NUM_LAYERS
    pusch.dmrs.additional_position = 1
    estimator = PUSCHLSChannelEstimator(
        PUSCHTransmitter(pusch).resource_grid,
        pusch.dmrs.length,
        pusch.dmrs.additional_position,
        pusch.dmrs.num_cdm_groups_without_data,
        interpolation_type="lin",
    )
    return lambda received: estimator(received, workloads.NOISE_VAR)[0]
