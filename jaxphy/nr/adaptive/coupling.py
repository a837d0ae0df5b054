"""How far a group's layers need to be filtered jointly."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxphy.nr.adaptive.model import Model
from jaxphy.nr.adaptive.observation import NARROW_PRB

# A port leaks into the other code's taps by up to its SNR over its pilots, against the noise.
_SOME_LEAK, _MUCH_LEAK = 0.5, 4.0


class Coupling(NamedTuple):
    """On a narrow allocation it is static."""

    leaks: Bool[Array, ""] | bool  # enough to matter in the last filter
    entangled: Bool[Array, ""] | bool  # or in every round

    @staticmethod
    def of(model: Model) -> "Coupling":
        observation, statistics = model
        if observation.room <= NARROW_PRB:
            return Coupling(True, True)
        seats = observation.seats
        leak = 1 / (statistics.noise_var * observation.num_pilots)
        entangled = (observation.num_prb <= NARROW_PRB) | (leak > _MUCH_LEAK)
        entangled |= seats.mixes_sequences
        # Time codes cancel only between UEs that turn alike.
        offsets = statistics.frequency_offset
        turns = jnp.any(seats.coded & (offsets != offsets[0]))
        return Coupling(entangled | turns | (leak > _SOME_LEAK), entangled)

    def pick(self, if_apart: int, if_leaking: int, if_entangled: int) -> Array | int:
        if isinstance(self.entangled, bool):
            return if_entangled
        counts = map(jnp.int32, (if_entangled, if_leaking))
        return jnp.select([self.entangled, self.leaks], list(counts), jnp.int32(if_apart))
