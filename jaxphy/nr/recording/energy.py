"""Whether anything was sent on an allocation, whatever its pilots. It runs on the host."""

from typing import NamedTuple

import numpy as np

from jaxphy.nr.grid.carrier import Carrier
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.recording.samples import Recording

_CHANCE = 1e-5  # that noise passes one comparison
_RIPPLE = 1.3  # of a radio's noise across the carrier
_QUIET = 0.25  # the quantile of the PRBs that stands for the noise
_NUM_SIGMAS = 6
_WINDOWS_AT_ONCE = 64


class Loudest(NamedTuple):
    start: int
    has_energy: bool


def grid_has_energy(grid: np.ndarray, occupied: np.ndarray) -> bool:
    """`grid` is `[antenna, symbol, subcarrier]`, and `occupied` marks the allocation's elements.

    The noise shows on other PRBs and symbols, and on a comb that the DM-RS leaves empty.
    """
    grid = np.where(np.isfinite(grid), grid, 0).astype(np.complex128)
    if not (own := grid[:, occupied]).any():
        return False
    power, subcarrier = (abs(grid) ** 2).mean(axis=0), np.arange(grid.shape[-1])
    combs = [subcarrier % 2 == n for n in range(2)] + [subcarrier // 2 % 3 == n for n in range(3)]
    in_combs = occupied & np.stack(combs)[:, None]
    floor = _upper_bounds((power * in_combs).sum(axis=-1), in_combs.sum(axis=-1)).min()
    if occupied.all():
        if _is_unlike_noise(own):
            return True
    else:
        by_prb = (len(power), -1, SUBCARRIERS_PER_PRB)
        totals, counts = (
            x.reshape(by_prb).sum(axis=(0, 2)) for x in (power * ~occupied, ~occupied)
        )
        floor = min(floor, np.quantile(_upper_bounds(totals, counts), _QUIET))
    return _stands_out(power[occupied].mean(), occupied.sum(), floor)


def find_loudest(recording: Recording, carrier: Carrier, occupied: np.ndarray) -> Loudest:
    """The stretch with the most power on the allocation's first hop, against the PRBs beside it."""
    size, band = carrier.fft_size, occupied[occupied.any(axis=1).argmax()]
    num_windows = int((occupied == band).all(axis=1).sum())
    bins = (np.arange(carrier.num_subcarriers) - carrier.num_subcarriers // 2) % size
    # Beside a wide allocation, only the guard bands show the noise.
    others = bins[~band] if band.mean() <= 0.5 else np.setdiff1d(np.arange(size), bins[band])
    others = others[: len(others) // SUBCARRIERS_PER_PRB * SUBCARRIERS_PER_PRB]
    taper, top, loudest = np.hanning(size), 0.0, Loudest(0, False)
    for first in range(0, recording.length, (_WINDOWS_AT_ONCE - num_windows) * size):
        block = recording.read(first, _WINDOWS_AT_ONCE * size).astype(np.complex128)
        windows = block.reshape(len(block), -1, size)
        whole = (windows[..., [0, -1]] != 0).any(axis=0).all(axis=-1)
        dc = windows[:, whole].mean(axis=(1, 2), keepdims=True) if whole.any() else 0
        power = (abs(np.fft.fft((windows - dc * (windows != 0)) * taper)) ** 2).mean(axis=0)
        levels = np.convolve(power[:, bins[band]].mean(axis=1), np.ones(num_windows), "valid")
        if (level := levels.max() / num_windows) > top:
            floor = 0.0
            if whole.any() and len(others):
                beside = power[whole][:, others].mean(axis=0).reshape(-1, SUBCARRIERS_PER_PRB)
                floor = np.quantile(beside.mean(axis=1), _QUIET)
            # The taper halves the independent values, and the search tried many stretches.
            has_energy = _stands_out(level, num_windows * band.sum() / 4, floor)
            top, loudest = level, Loudest(first + int(levels.argmax()) * size, has_energy)
    return loudest


def _stands_out(level: float, count: float, floor: float) -> bool:
    """`level` is the mean of `count` independent powers."""
    from scipy.special import gammainccinv

    return bool(level > _RIPPLE * floor * gammainccinv(count, _CHANCE) / count)


def _upper_bounds(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The most that the mean power can be, from sums of so many noisy values."""
    from scipy.special import gammaincinv

    return totals[counts > 0] / gammaincinv(counts[counts > 0], _CHANCE)


def _is_unlike_noise(values: np.ndarray) -> bool:
    """Noise is Gaussian, and differs between antennas."""
    unit = values[values.any(axis=1)]
    unit = unit / np.sqrt((abs(unit) ** 2).mean(axis=1, keepdims=True))
    count = unit.shape[1]
    crosstalk = abs(unit @ unit.conj().T / count - np.eye(len(unit))).max()
    excess_kurtosis = (abs(unit) ** 4).mean() - 2
    return bool(max(crosstalk, abs(excess_kurtosis) / 2) > _NUM_SIGMAS / np.sqrt(count))
