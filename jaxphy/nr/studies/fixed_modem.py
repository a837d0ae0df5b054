"""A study's transmitter and receiver for one `Pusch`, as stages for `Program`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.grid.received import cut_channel
from jaxphy.nr.link.detecting import for_each_slot
from jaxphy.nr.link.estimators import AUTO, EstimatorChoice
from jaxphy.nr.link.hearing import Heard, Sounded
from jaxphy.nr.link.receiver import decode_group
from jaxphy.nr.link.state import (
    SoundedGroup,
    for_each_piece,
    hear_group,
    sound_group,
)
from jaxphy.nr.link.transmitter import send_pusch
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import whole
from jaxphy.nr.slot.pusch import Pusch, transmissions_of
from jaxphy.nr.studies.air import Lanes
from jaxphy.nr.studies.modem import (
    Receiver,
    Wrong,
    count_bits,
    decoding_of,
    draw_payload,
    layers_from_ports,
    of_layers,
    settings_of,
)
from jaxphy.nr.tracking.channel import Channel, no_errors


@dataclasses.dataclass(frozen=True, eq=False)
class FixedModem:
    """It serves any estimator. They share the stages before and after their own."""

    receiver: Receiver
    pusch: Pusch
    has_several_estimators: bool

    def blank(self, count: int) -> Any:
        shapes = (block.soft_buffer_shape for block in self.pusch.blocks if block)
        buffers = tuple(jnp.zeros((count, *shape), jnp.float32) for shape in shapes)
        return buffers if self.receiver.versions else None

    def send(self, key: PRNGKeyArray, lanes: Lanes, _: None) -> tuple[Any, Array]:
        pusch, air = self.pusch, self.receiver.air
        payload = draw_payload(key, lanes, count_bits(pusch))
        place = air.sizes.num_prb, air.start_prb
        control = [payload[part] for part in PARTS]
        tx_grid = send_pusch(payload["data"], control, pusch, self._sent(lanes), *place)
        # XLA's partitioner crashes on an empty argument of `shard_map`.
        return jax.tree.map(lambda bits: bits if bits.size else None, payload), tx_grid

    def sound(self, _: None, __: None, ___: None, rx_grid: Array) -> list[Sounded]:
        return [self._sounded(rx_grid, piece).sounded for piece in self.pusch.pieces]

    def hear(
        self,
        estimator: EstimatorChoice,
        snr_db: Array,
        _: None,
        __: None,
        sounded: list[Sounded],
        rx_grid: Array,
        h: Array | None,
    ) -> list[Heard]:
        pusch = self.pusch
        if h is not None:
            estimator = self._true_channel(h)
        each = for_each_piece(estimator, pusch, self.receiver.air.start_prb)
        noise_var, heard = self.receiver.noise_var(snr_db), []
        for piece, earlier, own in zip(pusch.pieces, sounded, each, strict=True):
            # The sounding is replaced, so it is left out of this program.
            slot = self._sounded(rx_grid, piece)._replace(sounded=earlier)
            heard.append(hear_group(slot, own, noise_var))
        if self.has_several_estimators:
            return [for_each_slot(_on_every_symbol, own) for own in heard]
        return heard

    def decode(
        self, _: None, lanes: Lanes, buffers: Any, heard: list[Heard], payload: Any
    ) -> tuple[Wrong, Any]:
        pusch, options, count = self.pusch, self.receiver.options, self.receiver.count
        is_new = lanes.attempt[:, None, None] == 0
        earlier = buffers and [jnp.where(is_new, 0, own) for own in buffers]
        result = decode_group(heard, pusch, self._sent(lanes), *decoding_of(options), earlier)
        found = {"data": result.bits} | {part: getattr(result, f"{part}_bits") for part in PARTS}

        def is_wrong(ue: int) -> Array:
            """Without data, control information takes the block's place."""
            parts = (count,) if count != "data" or pusch.has_data[ue] else PARTS
            sent = {part: payload[part][ue] for part in parts if payload[part][ue] is not None}
            return jnp.concatenate([found[x][ue] != bits for x, bits in sent.items()], 1).any(1)

        wrong = jnp.stack(list(map(is_wrong, range(len(pusch.mcs)))), axis=1)
        return wrong | ~result.crc_ok if count == "data" else wrong, buffers and result.soft_buffer

    def _sent(self, lanes: Lanes) -> Any:
        if not (versions := self.receiver.versions):
            return transmissions_of(self.pusch, lanes.block.shape)
        rv = jnp.asarray(versions, jnp.int32)[lanes.attempt]
        return tuple(own._replace(rv=rv) for own in transmissions_of(self.pusch, rv.shape))

    def _sounded(self, rx_grid: Array, piece: Any) -> SoundedGroup:
        options, air = self.receiver.options, self.receiver.air
        offset, settings = options["expected_frequency_offset"], settings_of(options)
        return sound_group(rx_grid, piece, AUTO, air.start_prb, offset, air.spacing, settings)

    def _true_channel(self, h: Array) -> Array:
        pusch, group = self.pusch, self.pusch.group
        if any(tpmi is not None for tpmi in pusch.tpmi):
            h = of_layers(h, layers_from_ports(pusch, (h.shape[2], group.num_layers)))
        return h if pusch.has_pieces else cut_channel(h, group, self.receiver.air.start_prb)


@jax.numpy_rank_promotion("allow")
def _on_every_symbol(slot: Slot, heard: Heard) -> Heard:
    """In the same shapes for every estimator."""
    part, errors = whole(slot), heard.channel.errors
    errors = no_errors(slot)._replace(spread=errors.on(part), mean_spread=errors.mean)
    channel = Channel(heard.channel.on(part), None, errors)
    return heard.replace(channel=channel, noise_trusted=None, error_trusted=None)
