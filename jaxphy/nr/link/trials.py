"""One batch of a sweep: random slots through a channel and a receiver."""

import dataclasses
import functools
import inspect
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
from jaxphy.nr.coding.decoding import check_effort
from jaxphy.nr.detection.detector import check_methods
from jaxphy.nr.link.detecting import for_each_slot
from jaxphy.nr.link.estimators import AUTO, TRUE_CHANNEL, EstimatorChoice, is_named
from jaxphy.nr.link.hearing import Heard
from jaxphy.nr.link.receiver import decode_group, receive
from jaxphy.nr.link.state import SoundedGroup, check_settings, hear_group, sound_group
from jaxphy.nr.link.transmitter import random_bits, transmit
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import whole
from jaxphy.nr.slot.pusch import Pusch
from jaxphy.nr.tracking.channel import Channel, no_errors


@dataclasses.dataclass(frozen=True, eq=False)
class Trials:
    """What stays the same throughout a sweep. `batch_size` is one device's share of a call.

    `options` are all the keywords of `receive`.
    """

    pusch: Pusch
    channel: TdlChannel
    estimators: Sequence[EstimatorChoice]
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
        options, way = self.options, self.options["implementation"]
        settings = check_settings(options["correct_frequency_offset"], options["shrinkage"], way)
        methods = check_methods(options["equalizer"], options["demapper"], options["detector"], way)
        effort = check_effort(options["num_iterations"], options["early_stop"])
        offset = options["expected_frequency_offset"]
        slot = sound_group(rx_grid, group, AUTO, group.start_prb, offset, spacing, settings)
        noise_var = 10 ** (-snr_db / 10) if self.known_noise else None
        branches = [functools.partial(_hear, slot, each, h, noise_var) for each in self.estimators]
        result = decode_group(lax.switch(estimator, branches), self.pusch, methods, effort)
        wrong = [(got != sent).any(axis=1) for got, sent in zip(result.bits, bits, strict=True)]
        return jnp.stack(wrong, axis=1) | ~result.crc_ok

    def on_each_device(self, mesh: Mesh) -> Callable[..., Bool[Array, "slot ue"]]:
        """The same call with a batch for each device, one after the other in the slots' order."""

        def own_batch(key: PRNGKeyArray, first_slot: Array, *settings: Array) -> Array:
            first_slot += self.batch_size * lax.axis_index(mesh.axis_names)
            return jnp.concatenate(meshes.gather(self(key, first_slot, *settings), mesh))

        return meshes.on_each_device(own_batch, mesh, (P(),) * 4, P())


def receiver_options(given: dict[str, Any]) -> dict[str, Any]:
    """With the defaults of `receive`."""
    parameters = inspect.signature(receive).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
    for name in given.keys() - defaults.keys():
        raise TypeError(f"receive() got an unexpected keyword argument {name!r}")
    return defaults | given


def _hear(slot: SoundedGroup, estimator: EstimatorChoice, h: Array, noise_var: Any) -> Heard:
    """In the same shapes for every estimator."""

    @jax.numpy_rank_promotion("allow")
    def on_every_symbol(slot: Slot, heard: Heard) -> Heard:
        part, errors = whole(slot), heard.channel.errors
        errors = no_errors(slot)._replace(spread=errors.on(part), mean_spread=errors.mean)
        channel = Channel(heard.channel.on(part), None, errors)
        return heard.replace(channel=channel, noise_trusted=None, error_trusted=None)

    chosen = h if is_named(estimator, TRUE_CHANNEL) else estimator
    return for_each_slot(on_every_symbol, hear_group(slot, chosen, noise_var))
