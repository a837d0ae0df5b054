"""One batch of a sweep: random slots through a channel and a receiver."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Bool, Float32, Int32, PRNGKeyArray

from jaxphy._core import meshes
from jaxphy.nr.channels.fading import sample_channel
from jaxphy.nr.channels.slots import apply_channel
from jaxphy.nr.channels.tdl import TdlChannel
from jaxphy.nr.link.estimators import AUTO, TRUE_CHANNEL, Estimator, is_named
from jaxphy.nr.link.receiver import STATE_OPTIONS, detect_and_decode, random_bits, transmit
from jaxphy.nr.link.state import ChannelState, SoundedSlot, complete_state, sound_slot
from jaxphy.nr.slot.pusch import Pusch


@dataclasses.dataclass(frozen=True, eq=False)
class Trials:
    """What stays the same throughout a sweep. `batch_size` is one device's share of a call.

    `options` are those of `receive`.
    """

    pusch: Pusch
    channel: TdlChannel
    estimators: Sequence[Estimator]
    num_antennas: int
    batch_size: int
    known_noise: bool
    options: dict[str, Any]

    def __call__(
        self,
        key: PRNGKeyArray,
        first_slot: Int32[Array, ""],
        snr_db: Float32[Array, ""],
        estimator: Int32[Array, ""],
    ) -> Bool[Array, "slot ue"]:
        """Which blocks go wrong. A slot's draws depend on its number alone."""
        group, spacing = self.pusch.group, self.options["subcarrier_spacing"]
        slots = first_slot + jnp.arange(self.batch_size, dtype=jnp.int32)
        keys = jax.vmap(lambda slot: jax.random.split(jax.random.fold_in(key, slot), 3))(slots)
        bits = random_bits(keys[:, 0], self.pusch)
        h = sample_channel(
            keys[:, 1],
            group,
            self.channel,
            num_antennas=self.num_antennas,
            subcarrier_spacing=spacing,
        )
        rx_grid = apply_channel(keys[:, 2], transmit(bits, self.pusch), h, snr_db)

        # The estimators are branches of one program, and share the rest of the receiver.
        early = {name: x for name, x in self.options.items() if name in STATE_OPTIONS}
        late = {name: x for name, x in self.options.items() if name not in STATE_OPTIONS}
        way = late.get("implementation", "auto")
        slot = sound_slot(
            rx_grid, group, AUTO, grid_start_prb=group.start_prb, implementation=way, **early
        )
        noise_var = 10 ** (-snr_db / 10) if self.known_noise else None
        branches = [functools.partial(_state, slot, each, h, noise_var) for each in self.estimators]
        result = detect_and_decode(lax.switch(estimator, branches), self.pusch, **late)
        wrong = [(got != sent).any(axis=1) for got, sent in zip(result.bits, bits, strict=True)]
        return jnp.stack(wrong, axis=1) | ~result.crc_ok

    def on_each_device(self, mesh: Mesh) -> Callable[..., Bool[Array, "slot ue"]]:
        """The same call with a batch for each device, one after the other in the slots' order."""

        def own_batch(key: PRNGKeyArray, first_slot: Array, *settings: Array) -> Array:
            first_slot += self.batch_size * lax.axis_index(mesh.axis_names)
            return jnp.concatenate(meshes.gather(self(key, first_slot, *settings), mesh))

        return meshes.on_each_device(own_batch, mesh, (P(),) * 4, P())


def _state(slot: SoundedSlot, estimator: Estimator, h: Array, noise_var: Any) -> ChannelState:
    """In the same shapes for every estimator."""
    state = complete_state(slot, h if is_named(estimator, TRUE_CHANNEL) else estimator, noise_var)
    errors = jnp.broadcast_to(state.error_var.mean(axis=1, keepdims=True), h[:, :1].shape)
    h = jnp.broadcast_to(state.h, h.shape)
    return state.replace(h=h, error_var=errors, noise_trusted=None, error_trusted=None)
