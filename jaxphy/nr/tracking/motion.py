"""How a channel changes within a slot: Jakes's model, in a basis that suits every speed.

The DM-RS symbols are combined into modes: their mean, slope, curvature and so on. The modes are
taken as independent, so that each is filtered across frequency by itself.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float32

from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT

# The Doppler shifts that are tried, in turns per symbol: 3 Hz to 2.2 kHz at 30 kHz.
DOPPLERS = np.geomspace(1e-4, 0.08, 96)
# Channels faster than 280 Hz at 30 kHz are less likely.
LOG_PRIOR = -np.log1p((DOPPLERS / 0.01) ** 2).astype(np.float32)
_LEAST_POWER = 1e-10  # of a mode, against the mean's


class Motion(NamedTuple):
    """Tables over `DOPPLERS`."""

    powers: Float32[np.ndarray, "doppler mode"]  # against that of mode 0
    interpolation: Float32[np.ndarray, "doppler output mode"]  # from the modes to each symbol
    unexplained: Float32[np.ndarray, "doppler output"]  # the error of that, against mode 0's power


def mode_basis(symbols: tuple[float, ...]) -> Float32[np.ndarray, "symbol mode"]:
    return _polynomials(symbols).astype(np.float32)


def slope_per_offset(symbols: tuple[float, ...]) -> float:
    """The slope, against j times the mean, for each turn per symbol of a small offset."""
    basis = mode_basis(symbols)
    return 2 * math.pi * float(basis[:, 1] @ symbols / basis[:, 0].sum())


@functools.cache
def motion(
    symbols: tuple[float, ...], num_modes: int, outputs: range = range(SYMBOLS_PER_SLOT)
) -> Motion:
    """The tables for a receiver that can tell only the first `num_modes` modes."""
    basis = _polynomials(symbols) * (np.arange(len(symbols)) < num_modes)
    lags = np.subtract.outer([*outputs, *symbols], symbols)
    correlations = scipy.special.j0(2 * math.pi * DOPPLERS[:, None, None] * lags) @ basis
    with_modes, at_pilots = np.split(correlations, [len(outputs)], axis=1)
    covariance = basis.T @ at_pilots + _LEAST_POWER * np.eye(len(symbols))
    interpolation = np.linalg.solve(covariance, with_modes.mT).mT
    unexplained = np.maximum(1 - np.sum(interpolation * with_modes, axis=-1), 0)
    powers = np.diagonal(covariance, axis1=1, axis2=2)
    tables = (powers / powers[:, :1], interpolation, unexplained / powers[:, :1])
    return Motion(*(table.astype(np.float32) for table in tables))


def _polynomials(symbols: tuple[float, ...]) -> np.ndarray:
    basis, triangle = np.linalg.qr(np.vander(np.array(symbols) - np.mean(symbols), increasing=True))
    return basis * np.sign(np.diagonal(triangle))
