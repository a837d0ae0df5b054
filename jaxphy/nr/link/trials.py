"""One batch of a sweep: random slots through a channel and a receiver."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import block_diag
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Bool, Float32, Int32, PRNGKeyArray

from jaxphy._core import meshes
from jaxphy.nr.channels.response import sample_channel
from jaxphy.nr.channels.slots import apply_channel
from jaxphy.nr.channels.tdl import TdlChannel
from jaxphy.nr.coding.decoding import check_effort
from jaxphy.nr.control.codes import check_false_alarm
from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.detection.detector import check_methods
from jaxphy.nr.grid.codebook import count_antenna_ports, precoders
from jaxphy.nr.grid.dmrs import Dmrs
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.link.detecting import for_each_slot
from jaxphy.nr.link.estimators import AUTO, TRUE_CHANNEL, EstimatorChoice, is_named
from jaxphy.nr.link.hearing import Heard
from jaxphy.nr.link.receiver import decode_group, receive
from jaxphy.nr.link.state import (
    SoundedGroup,
    check_settings,
    for_each_piece,
    hear_group,
    sound_group,
)
from jaxphy.nr.link.transmitter import draw_bits, random_bits, transmit
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import whole
from jaxphy.nr.slot.pusch import Pusch, control_sizes, form_of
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
        pusch, spacing = self.pusch, self.options["subcarrier_spacing"]
        slots = first_slot + jnp.arange(self.batch_size, dtype=jnp.int32)
        keys = jax.vmap(lambda slot: jax.random.split(jax.random.fold_in(key, slot), 3))(slots)
        bits, control = random_bits(keys[:, 0], pusch), _random_control(keys[:, 0], pusch)
        span = channel_span(pusch)
        h = sample_channel(
            keys[:, 1],
            span,
            self.channel,
            num_antennas=self.num_antennas,
            subcarrier_spacing=spacing,
        )
        start = span.start_prb
        tx_grid = transmit(bits, pusch, **control, num_prb=span.num_prb, grid_start_prb=start)
        rx_grid = apply_channel(keys[:, 2], tx_grid, h, snr_db)

        # The estimators are branches of one program, and share the rest of the receiver.
        options, way = self.options, self.options["implementation"]
        settings = check_settings(options["correct_frequency_offset"], options["shrinkage"], way)
        methods = check_methods(options["equalizer"], options["demapper"], options["detector"], way)
        effort = check_effort(options["num_iterations"], options["early_stop"])
        offset, heard = options["expected_frequency_offset"], []
        noise_var = 10 ** (-snr_db / 10) if self.known_noise else None
        true_channels = for_each_piece(_of_layers(h, pusch), pusch, start)
        for piece, own in zip(pusch.pieces, true_channels, strict=True):
            slot = sound_group(rx_grid, piece, AUTO, start, offset, spacing, settings)
            branches = [functools.partial(_hear, slot, x, own, noise_var) for x in self.estimators]
            heard.append(lax.switch(estimator, branches))
        false_alarm = check_false_alarm(options["false_alarm"])
        result = decode_group(heard, pusch, methods, effort, false_alarm)

        def is_wrong(ue: int) -> Array:
            """Without data, control information takes the block's place."""
            payloads = {"bits": bits} if pusch.has_data[ue] else control
            each = [getattr(result, name)[ue] != sent[ue] for name, sent in payloads.items()]
            return jnp.concatenate(each, axis=1).any(axis=1)

        return jnp.stack(list(map(is_wrong, range(len(bits)))), axis=1) | ~result.crc_ok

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


def channel_span(pusch: Pusch) -> UeGroup:
    """A group for `sample_channel`: over both hops, and with a layer for each antenna port."""
    group, hop = pusch.group, pusch.second_hop_prb
    counts = count_antenna_ports(np, form_of(pusch).rows)[0].tolist()
    starts = [int(x) for x in (group.start_prb, hop) if x is not None]
    return UeGroup(
        Dmrs((0, 1), length=2, config_type=2, num_cdm_groups_without_data=3),
        max(starts) - min(starts) + group.num_prb,
        start_prb=min(starts),
        layers_per_ue=counts,
        extended_cp=group.extended_cp,
        ports=range(sum(counts)),
    )


def _random_control(keys: PRNGKeyArray, pusch: Pusch) -> dict[str, Any]:
    def draw(number: int, part: str) -> tuple[Array, ...]:
        own = jax.vmap(jax.random.fold_in, (0, None))(keys, 2**16 + number)
        return draw_bits(own, control_sizes(pusch, part))

    return {f"{part}_bits": draw(number, part) for number, part in enumerate(PARTS)}


def _of_layers(h: Array, pusch: Pusch) -> Array:
    """From the channel of the antenna ports."""
    rows = form_of(pusch).rows
    if rows.tpmi is None:
        return h
    each_ue = zip(
        precoders(np, rows)[0], count_antenna_ports(np, rows)[0], rows.layers_per_ue[0], strict=True
    )
    matrix = block_diag(*(own[:num_ports, :num_layers] for own, num_ports, num_layers in each_ue))
    return jnp.einsum("...pts,pl->...lts", h, matrix, precision="highest")


def _hear(slot: SoundedGroup, estimator: EstimatorChoice, h: Any, noise_var: Any) -> Heard:
    """In the same shapes for every estimator."""

    @jax.numpy_rank_promotion("allow")
    def on_every_symbol(slot: Slot, heard: Heard) -> Heard:
        part, errors = whole(slot), heard.channel.errors
        errors = no_errors(slot)._replace(spread=errors.on(part), mean_spread=errors.mean)
        channel = Channel(heard.channel.on(part), None, errors)
        return heard.replace(channel=channel, noise_trusted=None, error_trusted=None)

    chosen = h if is_named(estimator, TRUE_CHANNEL) else estimator
    return for_each_slot(on_every_symbol, hear_group(slot, chosen, noise_var))
