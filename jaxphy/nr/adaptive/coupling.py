"""How far a group's layers need to be filtered jointly."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int32

from jaxphy.nr.adaptive.model import Model
from jaxphy.nr.adaptive.observation import NARROW_PRB

# A port leaks into the other code's taps by up to its SNR over its pilots, against the noise.
_SOME_LEAK, _MUCH_LEAK = 0.5, 4.0
_MANY_SNAPSHOTS = 16
_TURN_PER_STEP = 0.02  # between two time codes, in turns per symbol
_MOST_EXTRA_STEPS = 3


def extra_steps(model: Model) -> Int32[Array, ""] | int:
    """Of the joint filter, for time codes that turn against each other.

    The rounds would learn what is left of the other code as motion, and run away.
    """
    observation, offsets = model.observation, model.statistics.frequency_offset
    if not observation.symbols.may_be_double:
        return 0
    coded = observation.seats.coded
    apart = jnp.max(abs(offsets[:, None] - offsets), where=coded[:, None] & coded, initial=0)
    return jnp.minimum(jnp.round(apart / _TURN_PER_STEP), _MOST_EXTRA_STEPS).astype(jnp.int32)


class Coupling(NamedTuple):
    """On a narrow allocation it is static."""

    leaks: Bool[Array, ""] | bool  # enough to matter in the last filter
    entangled: Bool[Array, ""] | bool  # or in every round

    @staticmethod
    def of(model: Model) -> "Coupling":
        observation, statistics = model
        if observation.room <= NARROW_PRB:
            return Coupling(True, True)
        seats, symbols = observation.seats, observation.symbols
        leak = 1 / (statistics.noise_var * observation.num_pilots)
        entangled = (observation.num_prb <= NARROW_PRB) | (leak > _MUCH_LEAK)
        # Time codes are read apart only as far as the motion is known.
        is_unsure = seats.coded & (observation.num_snapshots < _MANY_SNAPSHOTS)
        entangled |= seats.mixes_sequences | (is_unsure.any() & (symbols.num_positions > 1))
        # Time codes cancel only between UEs that turn alike.
        offsets = statistics.frequency_offset
        turns = jnp.any(seats.coded & (offsets != offsets[0]))
        return Coupling(entangled | turns | (leak > _SOME_LEAK), entangled)

    def pick(self, if_apart: int, if_leaking: int, if_entangled: int) -> Array | int:
        if isinstance(self.entangled, bool):
            return if_entangled
        counts = map(jnp.int32, (if_entangled, if_leaking))
        return jnp.select([self.entangled, self.leaks], list(counts), jnp.int32(if_apart))
