"""Channels of one path that does not fade: AWGN, and the high-speed train."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32, PRNGKeyArray

from jaxphy._core.phasors import phasor
from jaxphy._core.struct import Struct, static
from jaxphy.nr.channels import ranges
from jaxphy.nr.channels.protocol import Link, Taps

# In metres, between base stations and from one to the track: TS 38.104, G.3.
_DISTANCES = {1: (700.0, 150.0), 3: (300.0, 2.0)}
_RANGES = {
    "doppler": ranges.DOPPLER,
    "speed": (1, 300, " m/s (350 km/h is 97.2)"),
    "position": (-1e6, 1e6, " m"),
}


class AwgnChannel(Struct):
    """No fading and no delay. The first port reaches every antenna with gain 1.

    Port p reaches antenna a with exp(2πj·a·p / num_antennas), so that layers can be told apart.
    """

    def __call__(self, key: PRNGKeyArray, link: Link) -> Taps:
        return Taps(_orthogonal_gains(link), jnp.zeros(1, jnp.float32))


class TrainChannel(Struct):
    """The high-speed train of TS 38.104, G.3: `AwgnChannel` with the shift `doppler * cos θ(t)`.

    Attributes:
        scenario: 1 for open space, or 3 for a tunnel. Static.
        doppler: The largest shift in Hz. At 15 and 30 kHz the standard has 1340 and 2334 for
            350 km/h, and 1740 and 3334 for 500 km/h.
        speed: In m/s.
        position: How far the train has come at time 0, in metres from midway between two base
            stations. With None the key draws it, so that a sweep covers the whole track.
    """

    scenario: int = static()
    doppler: Float32[Array, "..."]
    speed: Float32[Array, "..."]
    position: Float32[Array, "..."] | None

    def __init__(
        self, scenario: int, *, doppler: Any, speed: Any = 350 / 3.6, position: Any = None
    ) -> None:
        if not isinstance(scenario, int | np.integer) or scenario not in _DISTANCES:
            raise ValueError(f"scenario must be 1 (open space) or 3 (a tunnel), got {scenario!r}")
        placed = {} if position is None else {"position": position}
        leaves = ranges.scalar_leaves(_RANGES, doppler=doppler, speed=speed, **placed)
        self._set(**{"scenario": int(scenario), "position": None} | leaves)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.doppler.shape

    @jax.numpy_rank_promotion("allow")
    def __call__(self, key: PRNGKeyArray, link: Link) -> Taps:
        apart, aside = _DISTANCES[self.scenario]
        lap = 2 * apart
        drawn = lap * jax.random.uniform(key, (), jnp.float32)
        start = drawn if self.position is None else self.position
        # The phase is tied to `link.start`, which the time and frequency domains have in common.
        tied = link.replace(offsets=jnp.append(jnp.float32(0), link.offsets))
        come = (start + lap * tied.turns(self.speed / lap)) % lap
        ahead = jnp.where(come <= apart, apart / 2 - come, come - 1.5 * apart)
        distance = jnp.hypot(aside, ahead)

        # The phase is thousands of turns, too many for float32, so it is summed from there.
        closer = np.hypot(aside, apart / 2).item() - distance[0]
        first = self.doppler / self.speed * jnp.where(come[0] <= apart, closer, -closer)
        shift = self.doppler * ahead / distance
        steps = jnp.diff(tied.offsets) * (shift[1:] + shift[:-1]) / 2
        turns = jnp.cumsum(steps) + first % 1
        gains = _orthogonal_gains(link) * phasor(turns)
        return Taps(
            jnp.where(ranges.is_in_range(self, _RANGES), gains, jnp.nan), jnp.zeros(1, jnp.float32)
        )


def _orthogonal_gains(link: Link) -> Complex64[Array, "antenna port 1 1"]:
    turns = np.outer(range(link.num_antennas), link.first_port + np.arange(link.num_ports))
    gains = np.exp(2j * np.pi * turns / link.num_antennas).astype(np.complex64)
    return jnp.asarray(gains[..., None, None])
