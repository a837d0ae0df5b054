"""The model of a slot: a UE is a line of taps, with a Gaussian gain in each mode and snapshot."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.spreading import Received, Timing, despread, send
from jaxphy.nr.adaptive.waves import Waves
from jaxphy.nr.grid.dmrs import Comb
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.slot.parts import count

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


def rotation(frequency_offset: Array, symbols: Array) -> Complex64[Array, "ue symbol"]:
    """The turn that the offset gives each symbol, from the middle of the slot."""
    times = symbols.astype(jnp.float32) - (SYMBOLS_PER_SLOT - 1) / 2
    return phasor(frequency_offset[:, None] * times)


def to_symbols(observation: Observation, frequency_offset: Array) -> Timing:
    symbols = observation.symbols
    return (rotation(frequency_offset, symbols.numbers)[:, :, None] * symbols.basis)[..., None]


class Model(NamedTuple):
    observation: Observation
    statistics: Statistics

    @property
    def scale(self) -> Array:
        """From whitened gains to gains."""
        return self.statistics.amplitudes[:, :, None, None, None]

    @property
    def timing(self) -> Timing:
        return to_symbols(self.observation, self.statistics.frequency_offset)

    @property
    def timing_apart(self) -> Timing:
        """For `to_modes`, where it must not hear the layer on the other time code.

        That code cancels only a channel that stands still. So the other layer's modes are projected
        out of a layer's own, which raises the noise by about 2%.
        """
        (observation, statistics), own = self, self.timing
        symbols, partners = observation.symbols, observation.seats.time_partners
        if not symbols.may_be_double:
            return own
        num_symbols, num_modes = own.shape[1:3]
        moves = (count(num_modes) < symbols.num_positions)[:, None]
        offsets = jnp.where(partners, statistics.frequency_offset[:, None], 0).sum((2, 3))
        offsets /= jnp.maximum(partners.sum((2, 3), dtype=jnp.float32), 1)
        other = to_symbols(observation, offsets.ravel()).reshape(*offsets.shape, num_symbols, -1)
        code = np.resize(np.float32([1, -1]), num_symbols)[:, None, None]
        other = other.transpose(0, 2, 3, 1) * (code * moves * partners.any((2, 3))[:, None, None])

        shared = _product(other.conj().swapaxes(1, 2), own * moves)
        apart = own - _product(other, shared)
        # Two factors of the series for the inverse of 1 − lost.
        lost = _product(shared.conj().swapaxes(1, 2), shared)
        apart += _product(apart, lost)
        return apart + _product(apart, _product(lost, lost))


def _product(first: Timing, second: Timing) -> Timing:
    """A matrix product for each UE and layer."""
    return jnp.sum(first[:, :, :, None] * second[:, None], axis=2)


class Transfer(NamedTuple):
    """The linear map from the gains to the received pilots, with its tables worked out."""

    observation: Observation
    waves: Waves
    timing: Timing

    @staticmethod
    def of(model: Model) -> "Transfer":
        observation = model.observation
        return Transfer(observation, waves_of(model, observation.comb), model.timing)

    def predict(self, gains: Taps) -> Received:
        return send(self.observation, self.timing, self.waves.add_up(gains))

    def match(self, received: Array) -> Taps:
        """The adjoint of `predict`, within the window."""
        return self.waves.match(self._to_modes(received))

    def slope(self, received: Array) -> Taps:
        """The derivative of `match` by each tap's delay."""
        return self.waves.match_with_slope(self._to_modes(received))[:, 1]

    def _to_modes(self, received: Array) -> Array:
        return despread(self.observation, self.timing, received, self.observation.weights)


def waves_of(model: Model, comb: Comb) -> Waves:
    observation, delays = model.observation, model.statistics.tap_delays
    return Waves.of(observation.implementation, comb, observation.room, delays, observation.centre)


def no_gains(observation: Observation, num_taps: int) -> Taps:
    return jnp.zeros((*observation.shape_of_modes, num_taps), jnp.complex64)
