"""The model of a slot: a UE is a line of taps, with a Gaussian gain in each mode and snapshot."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from jaxphy.nr.adaptive.observation import AtPilots, Observation
from jaxphy.nr.adaptive.waves import Waves
from jaxphy.nr.grid.dmrs import comb_of
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.tracking.motion import mode_basis

Taps = Complex64[Array, "ue mode layer antenna block tap"]


class Statistics(NamedTuple):
    tap_delays: Float32[Array, "ue tap"]
    tap_powers: Float32[Array, "ue tap"]  # in mode 0
    mode_powers: Float32[Array, "ue mode"]  # against mode 0
    log_doppler: Float32[Array, " ue"]
    frequency_offset: Float32[Array, " ue"]
    noise_var: Float32[Array, ""]

    @property
    def amplitudes(self) -> Float32[Array, "ue mode tap"]:
        """Of each gain, in units of the noise."""
        taps = jnp.sqrt(self.tap_powers / self.noise_var)
        return jnp.sqrt(self.mode_powers)[:, :, None] * taps[:, None]

    @property
    def delay_differences(self) -> Float32[Array, "ue tap tap"]:
        return self.tap_delays[:, :, None] - self.tap_delays[:, None]

    def rotation(self, symbols: np.ndarray) -> Complex64[Array, "ue symbol"]:
        """The turn that the frequency offset gives each symbol, from the middle of the slot."""
        times = (symbols - (SYMBOLS_PER_SLOT - 1) / 2).astype(np.float32)
        return phasor(self.frequency_offset[:, None] * times)


class Model:
    """The linear map to the received pilots from whitened gains: gains over their amplitudes."""

    def __init__(self, observation: Observation, statistics: Statistics) -> None:
        symbols = observation.dmrs.symbols
        to_symbols = statistics.rotation(np.array(symbols))[:, :, None] * mode_basis(symbols)
        self.observation, self.statistics = observation, statistics
        self.scale = statistics.amplitudes[:, :, None, None, None]
        self._to_symbols = to_symbols[..., None, None, None, None]
        self._waves = Waves(statistics.tap_delays, observation.subcarriers)

    def channel(self, whitened: Taps) -> AtPilots:
        modes = self._waves.add_up(self.scale * whitened)
        return jnp.sum(self._to_symbols * modes[:, None], axis=2)

    def predict(self, whitened: Taps) -> Array:
        return self.observation.send(self.channel(whitened))

    def correlate(self, received: Array) -> Taps:
        """The adjoint of `predict`."""
        despread = self.observation.despread(received)
        modes = jnp.sum(self._to_symbols.conj() * despread[:, :, None], axis=1)
        return self.scale * self._waves.match(modes)


def no_gains(observation: Observation, num_taps: int) -> Taps:
    shape = (*observation.sent.shape[:3], *observation.received.shape[2:4], num_taps)
    return jnp.zeros_like(observation.received, shape=shape)


def overlap(observation: Observation, delay_difference: Array) -> Array:
    """The inner product of two taps over a block's pilots. It is real, as they are symmetric."""
    comb, num_pairs = comb_of(observation.dmrs), len(observation.subcarriers) // 2
    periods = comb.pair_spacing * delay_difference
    whole = jnp.round(periods)
    sign = 1 - 2 * (whole * (num_pairs - 1) % 2)
    between_pairs = num_pairs * jnp.sinc(num_pairs * (periods - whole)) / jnp.sinc(periods - whole)
    return 2 * jnp.cos(math.pi * comb.pilot_gap * delay_difference) * sign * between_pairs
