"""The SRS estimator's time on a large array, and its error beside the bound."""

from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import tables, timing
from benchmarks.checks import require
from jaxphy import nr
from jaxphy.nr.channels.profiles import profile_of

_NUM_PRB = 272
_SNR_DB = 20.0
_MAX_ERROR_DB = -20.0  # Least squares is above −17 dB, even where nothing shares the comb.
_SNRS_DB = (-5, 10, 25)
_NUM_DRAWS = 32


class Layout(NamedTuple):
    """UEs that share one comb, evenly spaced in their cyclic shifts."""

    num_antennas: int
    c_srs: int
    comb: int
    num_ues: int
    num_ports: int

    def ues(self) -> list[nr.Srs]:
        step = {2: 8, 4: 12}[self.comb] // (self.num_ues * self.num_ports)
        keys: Any = {"c_srs": self.c_srs, "comb": self.comb, "num_ports": self.num_ports}
        return [nr.Srs(**keys, cyclic_shift=step * ue) for ue in range(self.num_ues)]


# None of these was used to fit the estimator's constants.
_UNSEEN = [
    Layout(8, 0, 2, 2, 1),
    Layout(2, 2, 2, 1, 2),
    Layout(4, 5, 4, 3, 1),
    Layout(32, 8, 2, 2, 2),
    Layout(4, 17, 4, 2, 1),
    Layout(1, 18, 2, 2, 1),
    Layout(8, 34, 4, 1, 2),
    Layout(64, 63, 2, 4, 1),
]
_UNEVEN = [Layout(4, 17, 4, 2, 1), Layout(8, 34, 4, 1, 2), Layout(32, 8, 2, 2, 2)]


def loads() -> dict[str, list[nr.Srs]]:
    """16 ports each, over 272 PRBs."""
    four: Any = {"num_ports": 4, "comb": 4}
    single = [nr.Srs(c_srs=63, comb_offset=i % 2, cyclic_shift=i // 2) for i in range(16)]
    repeated = [ue.replace(start_symbol=10, num_symbols=4, repetition=4) for ue in single]
    return {
        "4 UEs of 4 ports, comb 4": [nr.Srs(c_srs=63, comb_offset=i, **four) for i in range(4)],
        "16 UEs of 1 port, comb 2": single,
        "The second, repeated on 4 symbols": repeated,
        "The first, in 2 hops of 136 PRBs": [
            nr.Srs(c_srs=61, b_srs=1, comb_offset=i, num_symbols=2, **four) for i in range(4)
        ],
    }


def run() -> None:
    run_times()
    run_errors()
    run_uneven()


def run_times() -> None:
    num_antennas = 64 if timing.on_gpu() else 4
    print(f"One slot of {num_antennas} antennas, {_NUM_PRB} PRBs and 16 ports, in µs.\n")
    header = ["Load", "NMSE in dB", "Device", "Call", "Streaming limit"]
    tables.print_table(header, (time_row(*load, num_antennas) for load in loads().items()))


def run_errors() -> None:
    print(f"NMSE in dB of {_NUM_DRAWS} draws, and in brackets how far it is above the bound.\n")
    header = ["Antennas", "PRBs", "Comb", "UEs × ports", *(f"{snr} dB" for snr in _SNRS_DB)]
    tables.print_table([*header, "`error_var` less the error"], map(error_row, _UNSEEN))


def run_uneven() -> None:
    print(f"What noisy antennas cost the others in dB, and the UEs trusted, at {_SNR_DB:.0f} dB.\n")
    header = ["Antennas", "PRBs", "One +20 dB", "One +40 dB", "¾ +30 dB", "`error_var` less error"]
    header += ["Even noise", "Edge +6 dB", "Edge +10 dB", "Edge +15 dB"]
    tables.print_table(header, map(uneven_row, _UNEVEN))


def time_row(name: str, ues: list[nr.Srs], num_antennas: int) -> list[Any]:
    rng = np.random.default_rng(0)
    h = _draw(rng, _paths(rng, ues, _NUM_PRB, longest=100e-9), num_antennas)
    sent = nr.srs_grid(ues, _NUM_PRB)
    keys = jax.random.split(jax.random.key(0), timing.num_input_sets(h.nbytes))
    arguments = [(nr.apply_channel(key, sent, h[:, :, None], _SNR_DB), ues) for key in keys]
    estimate = jax.jit(nr.estimate_srs)

    error = _decibels(np.mean(abs(estimate(*arguments[0]).h - h) ** 2) / np.mean(abs(h) ** 2))
    require(error <= _MAX_ERROR_DB, f"the estimate is {error:.1f} dB from the true channel")
    pilot_bytes = h[:, 0].nbytes * ues[0].num_symbols * ues[0].num_prb / _NUM_PRB
    times = [clock(estimate, arguments) for clock in (timing.seconds, timing.wall_seconds)]
    times.append((pilot_bytes + h.nbytes) / timing.streaming_rate())
    return [name, f"{error:.1f}", *map(tables.microseconds, times)]


def error_row(layout: Layout) -> list[Any]:
    ues, rng = layout.ues(), np.random.default_rng(1)
    sent = np.asarray(nr.srs_grid(ues, ues[0].num_prb))
    cells, misjudged = [], []
    for snr_db in _SNRS_DB:
        draws = [_errors(rng, ues, sent, layout.num_antennas, snr_db) for _ in range(_NUM_DRAWS)]
        power, error, said, bound = _decibels(np.mean(draws, axis=0))
        cells.append(f"{error - power:.1f} ({error - bound:.1f})")
        misjudged.append(said - error)
    sizes = [layout.num_antennas, ues[0].num_prb, layout.comb]
    span = f"{min(misjudged):.1f} to {max(misjudged):.1f}"
    return [*sizes, f"{layout.num_ues} × {layout.num_ports}", *cells, span]


def uneven_row(layout: Layout) -> list[Any]:
    ues, rng, count = layout.ues(), np.random.default_rng(2), layout.num_antennas
    num_prb = ues[0].num_prb
    draws = [_draw(rng, _paths(rng, ues, num_prb, 300e-9), count) for _ in range(_NUM_DRAWS)]
    h = np.stack(draws)
    clean = np.einsum("dapk,pk->dak", h, np.asarray(nr.srs_grid(ues, num_prb))[:, -1])
    noise = rng.normal(size=(*clean.shape, 2)) @ [1, 1j] / 2**0.5

    def estimate(excess_db: Any) -> nr.SrsEstimate:
        rx_grid = np.zeros((_NUM_DRAWS, count, 14, 12 * num_prb), np.complex64)
        rx_grid[:, :, -1] = clean + 10 ** ((excess_db - _SNR_DB) / 20) * noise
        return nr.estimate_srs(rx_grid, ues)

    usual, costs, misjudged = abs(estimate(0).h - h) ** 2, [], []
    for num_noisy, excess_db in ((1, 20), (1, 40), (3 * count // 4, 30)):
        result = estimate(excess_db * (np.arange(count) < num_noisy)[:, None])
        errors = abs(result.h - h) ** 2
        costs.append(f"{_decibels(errors[:, num_noisy:].sum() / usual[:, num_noisy:].sum()):.1f}")
        misjudged.append(_decibels(result.error_var.mean() / errors.mean()))
    is_edge = np.arange(12 * num_prb) < 12
    trusted = [f"{estimate(x * is_edge).noise_trusted.mean():.0%}" for x in (0, 6, 10, 15)]
    return [count, num_prb, *costs, f"{min(misjudged):.1f} to {max(misjudged):.1f}", *trusted]


def _errors(
    rng: np.random.Generator, ues: list[nr.Srs], sent: np.ndarray, num_antennas: int, snr_db: float
) -> list[float]:
    """The channel's power, the error, `error_var`, and the error when told every path."""
    paths, noise_var = _paths(rng, ues, ues[0].num_prb, longest=300e-9), 10 ** (-snr_db / 10)
    h = _draw(rng, paths, num_antennas)
    key = jax.random.key(rng.integers(2**31))
    rx_grid = nr.apply_channel(key, sent, h[:, :, None], snr_db)
    estimate = nr.estimate_srs(rx_grid, ues)

    heard = np.concatenate([own * pilots[-1] for own, pilots in zip(paths, sent, strict=True)])
    system = heard @ heard.conj().T + noise_var * np.eye(len(heard))
    gains = np.asarray(rx_grid)[:, -1] @ heard.conj().T @ np.linalg.inv(system)
    of_ports = np.split(gains, np.cumsum([len(own) for own in paths])[:-1], axis=1)
    best = np.stack([x @ own for x, own in zip(of_ports, paths, strict=True)], axis=1)
    powers = abs(h) ** 2, abs(estimate.h - h) ** 2, estimate.error_var, abs(best - h) ** 2
    return [float(np.mean(x)) for x in powers]


def _paths(
    rng: np.random.Generator, ues: list[nr.Srs], num_prb: int, longest: float
) -> list[np.ndarray]:
    """For each port, `[path, subcarrier]`: the response of each of its UE's paths."""
    frequencies, paths = 30e3 * np.arange(12 * num_prb), []
    for ue in ues:
        profile = profile_of(str(rng.choice(["TDL-A", "TDL-B", "TDL-C"])))
        delays = profile.delays * rng.uniform(30e-9, longest) + rng.uniform(-0.2e-6, 0.4e-6)
        amplitudes = np.sqrt(profile.powers * 10 ** rng.uniform(-0.3, 0.3))[:, None]
        paths += [amplitudes * np.exp(-2j * np.pi * np.outer(delays, frequencies))] * ue.num_ports
    return paths


def _draw(rng: np.random.Generator, paths: list[np.ndarray], num_antennas: int) -> np.ndarray:
    gains = (rng.normal(size=(num_antennas, len(own), 2)) @ [1, 1j] / 2**0.5 for own in paths)
    return np.stack([x @ own for x, own in zip(gains, paths, strict=True)], 1).astype(np.complex64)


def _decibels(power: Any) -> Any:
    return 10 * np.log10(power)
