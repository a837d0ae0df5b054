"""The pilots of a group, as sent and as received, arranged by UE and block."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex64, Float32, Int32

from jaxphy._core.dispatch import Implementation
from jaxphy._core.phasors import squared_magnitude
from jaxphy._core.struct import Struct, static
from jaxphy.nr.adaptive.seats import Seats
from jaxphy.nr.adaptive.symbols import Symbols
from jaxphy.nr.grid.dmrs import Comb
from jaxphy.nr.slot.parts import count

NARROW_PRB = 32  # Up to here, layers that share pilots are always filtered jointly.


class Observation(Struct):
    """A block is a run of PRBs with one precoder. Of each, only a window of PRBs is in view."""

    implementation: Implementation = static()
    comb: Comb = static()
    fewest_prb: int = static()  # that a group can have here
    seats: Seats
    symbols: Symbols
    sent: Complex64[Array, "ue symbol layer block pilot"]
    heard: Complex64[Array, "cdm_group symbol antenna block pilot"]  # zero where nothing is sent
    noise_ratios: Float32[Array, " antenna"]  # that were divided out of `heard`, with a mean of 1
    live: Bool[Array, " antenna"]  # The others hear nothing, not even noise.
    num_live: Float32[Array, ""]
    whiteness: Float32[Array, ""]  # of the noise over the antennas, which else looks like a path
    # Taking an unlisted port off takes the noise at its delays too, and the quietest then mislead.
    least_noise: Float32[Array, ""]
    first_prb: Int32[Array, ""]  # of the window
    num_prb: Int32[Array, ""]
    # In a schedule, whose blocks would be traced, precoding groups are windows. 0 for none.
    prg_size: Int32[Array, ""] | None

    @property
    def room(self) -> int:
        """The PRBs that the arrays hold of each block."""
        return self.sent.shape[-1] // self.comb.pilots_per_prb

    @property
    def shape_of_modes(self) -> tuple[int, ...]:
        """`[ue, mode, layer, antenna, block]`."""
        num_ues, _, num_layers = self.sent.shape[:3]
        return num_ues, self.symbols.num_modes, num_layers, *self.heard.shape[2:4]

    @property
    def num_antennas(self) -> int:
        return self.heard.shape[2]

    def with_live(self, live: Bool[Array, " antenna"]) -> "Observation":
        return self.replace(live=live, num_live=live.sum(dtype=jnp.float32))

    def live_mean(self, values: Float32[Array, "... antenna"]) -> Float32[Array, "..."]:
        return jnp.sum(values, axis=-1, where=self.live) / self.num_live

    @property
    def num_pilots(self) -> Float32[Array, ""]:
        """Of a layer on one symbol of the window."""
        return self.comb.pilots_per_prb * self.num_prb.astype(jnp.float32)

    @property
    def centre(self) -> Float32[Array, ""]:
        """The subcarrier about which the window's pilots in CDM group 0 are symmetric."""
        comb, first = self.comb, self.comb.pilots_per_prb * self.first_prb.astype(jnp.float32)
        return (comb.pair_spacing * (first + self.num_pilots / 2 - 1) + comb.pilot_gap) / 2

    @property
    def trim(self) -> Float32[Array, ""] | None:
        """The weight that a wide window's first and last pilots lose.

        The port on the other frequency code cancels everywhere but at the ends. With this it
        cancels there too, unless its delay is very different.
        """
        if self.room <= NARROW_PRB:
            return None
        wanted = (self.num_prb > NARROW_PRB) & self.seats.paired.any()
        return wanted * jnp.float32(self.comb.pilot_gap / self.comb.pair_spacing)

    @property
    def weights(self) -> Float32[Array, " pilot"]:
        """Of each pilot, in every sum over the window."""
        per_prb = self.comb.pilots_per_prb
        pilot = count(self.sent.shape[-1]) - per_prb * self.first_prb
        last = per_prb * self.num_prb - 1
        weights = ((pilot >= 0) & (pilot <= last)).astype(jnp.float32)
        if (trim := self.trim) is None:
            return weights
        return weights - trim * ((pilot == 0) | (pilot == last))

    @property
    def subcarriers(self) -> Float32[Array, " pilot"]:
        """Of the pilots in CDM group 0, from the centre."""
        return jnp.asarray(self.comb.subcarriers(self.room), jnp.float32) - self.centre

    @property
    def places(self) -> Int32[np.ndarray, "cdm_group block pilot"]:
        """The pilots' subcarriers, with the blocks end to end."""
        num_groups, _, _, num_blocks, _ = self.heard.shape
        of_first = self.comb.subcarriers(num_blocks * self.room).reshape(num_blocks, -1)
        return (
            of_first
            + self.comb.group_spacing * np.arange(num_groups, dtype=np.int32)[:, None, None]
        )

    def energy(self, received: Array) -> Float32[Array, "antenna block"]:
        return jnp.sum(self.weights * squared_magnitude(received), axis=(0, 1, 4))

    @property
    def num_snapshots(self) -> Float32[Array, " ue"]:
        return self.seats.num_layers * self.num_live * self.heard.shape[3]

    @property
    def num_values(self) -> Float32[Array, ""]:
        """How many resource elements hold pilots."""
        num_groups, num_symbols = (
            x.sum(dtype=jnp.float32) for x in (self.membership().any((0, 1)), self.symbols.exists)
        )
        return num_groups * num_symbols * self.num_pilots * self.num_live * self.heard.shape[3]

    def resolves(self, halfway: float) -> Float32[Array, ""]:
        """A soft step from 0 on a narrow window to 1 on a wide one, at so many pilots."""
        return self.num_pilots**2 / (self.num_pilots**2 + halfway**2)

    def membership(self) -> Bool[Array, "ue layer cdm_group"]:
        member = self.seats.cdm_group[..., None] == count(len(self.heard))
        return member & self.seats.taken[..., None]
