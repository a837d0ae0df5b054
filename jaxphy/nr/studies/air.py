"""A study's slots on their way from the transmitter to the receiver."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Int32, PRNGKeyArray

from jaxphy.nr.channels.interference import Groups, interference
from jaxphy.nr.channels.protocol import renewed
from jaxphy.nr.channels.response import Sizes, sample_response
from jaxphy.nr.channels.senders import Senders
from jaxphy.nr.channels.slots import add_noise, apply_response
from jaxphy.nr.channels.time_domain import pass_samples
from jaxphy.nr.grid.carrier import Carrier
from jaxphy.nr.grid.dmrs import Dmrs
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.grid.ofdm import ofdm_demodulate, ofdm_modulate

_LEAST_FFT_SIZE = 512  # With fewer samples, the ringing of a fractional delay would show.


class Lanes(NamedTuple):
    """What each slot of a batch carries. Its draws depend on these two numbers alone."""

    block: Int32[Array | np.ndarray, " lane"]
    attempt: Int32[Array | np.ndarray, " lane"]  # 0 for the first transmission

    def keys(self, key: PRNGKeyArray) -> PRNGKeyArray:
        """`[lane, 3]`: for the bits, the channel and the noise."""
        return jax.vmap(lambda block: jax.random.split(jax.random.fold_in(key, block), 3))(
            self.block
        )


class Surroundings(NamedTuple):
    senders: Senders  # the wanted UEs, and then the interferers
    interferers: Groups
    pilots: Any  # gives the DM-RS to interferers that have no group

    @classmethod
    def of(cls, senders: Senders, interferers: Groups, wanted: UeGroup) -> "Surroundings":
        """With nothing static that it does not need, so that PUSCHs of any size share it."""
        if None not in interferers:
            return cls(senders, interferers, None)
        dmrs = Dmrs(wanted.dmrs.symbols, wanted.dmrs.length, wanted.dmrs.config_type)
        pilots = UeGroup(dmrs, 1, n_id=wanted.n_id.max(), extended_cp=wanted.extended_cp)
        return cls(senders, interferers, pilots)


@dataclasses.dataclass(frozen=True)
class Air:
    """What all of a study's slots share. The grids span all its PUSCHs."""

    sizes: Sizes
    start_prb: int
    spacing: float
    time_domain: bool
    round_trip: float
    tells_channel: bool

    @property
    def carrier(self) -> Carrier:
        carrier = Carrier(self.spacing, self.sizes.num_prb, extended_cp=self.sizes.extended_cp)
        return carrier.replace(fft_size=max(carrier.fft_size, _LEAST_FFT_SIZE))

    def __call__(
        self, shared: tuple[PRNGKeyArray, Array, Surroundings], lanes: Lanes, _: None, sent: Array
    ) -> tuple[Complex64[Array, "lane antenna 14 subcarrier"], Array | None]:
        """The received grid, and the channel of the wanted ports if it is asked for."""
        key, snr_db, around = shared
        senders, groups, pilots = around
        num_wanted = sum(sum(x.ports_per_ue) for x in senders[: len(senders) - len(groups)])

        def of_one(keys: PRNGKeyArray, attempt: Any, sent: Array) -> Any:
            # At a random time, so that a channel which ignores its key is seen on the move.
            first = jax.random.uniform(jax.random.fold_in(keys[2], 1), (), jnp.float32)
            start = jnp.stack([first, self.round_trip * attempt.astype(jnp.float32)])
            noise_key = renewed(keys[2], start)
            others = interference(noise_key, groups, pilots, self.start_prb, self.sizes.num_prb)
            sent = jnp.concatenate([sent[:num_wanted], *others])
            h = sample_response(self.sizes, keys[1], senders, jnp.float32(self.spacing), start)
            if self.time_domain:
                rx_grid = add_noise(noise_key, self._in_time(keys[1], sent, senders, start), snr_db)
            else:
                rx_grid = apply_response(noise_key, sent, h, snr_db)
            return rx_grid, h[:, :num_wanted] if self.tells_channel else None

        return jax.vmap(of_one)(lanes.keys(key), lanes.attempt, sent)

    def _in_time(self, key: PRNGKeyArray, sent: Array, senders: Senders, start: Array) -> Array:
        carrier = self.carrier
        samples = ofdm_modulate(sent[:, : carrier.symbols_per_slot], carrier)
        samples = pass_samples(carrier, self.sizes.num_antennas, key, samples, senders, start)
        # The kernel would take longer to compile than it could save.
        grid = ofdm_demodulate(samples, carrier, implementation="xla")
        return jnp.pad(grid, [(0, 0), (0, SYMBOLS_PER_SLOT - np.shape(grid)[1]), (0, 0)])
