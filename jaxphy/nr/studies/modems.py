"""A study's transmitter and receiver: for one `Pusch`, or for any that a schedule can hold.

Their methods are the stages that `Program` compiles.
"""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32, PRNGKeyArray, UInt8

from jaxphy.nr.channels.slots import noise_var_of
from jaxphy.nr.coding.decoding import check_effort
from jaxphy.nr.coding.pool import SoftPool
from jaxphy.nr.control.codes import check_false_alarm
from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.detection.detector import Methods, check_methods
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.grid.codebook import count_antenna_ports, precoders
from jaxphy.nr.grid.received import cut_channel
from jaxphy.nr.link.detecting import for_each_slot
from jaxphy.nr.link.estimators import AUTO, TRUE_CHANNEL, EstimatorChoice, is_named
from jaxphy.nr.link.hearing import Heard, Settings, Sounded
from jaxphy.nr.link.receiver import decode_group, receive, receive_schedule
from jaxphy.nr.link.schedule_transmitter import transmit_schedule
from jaxphy.nr.link.state import (
    SoundedGroup,
    check_settings,
    for_each_piece,
    hear_group,
    sound_group,
)
from jaxphy.nr.link.transmitter import draw_bits, send_pusch
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.listing import needs_whole_pusch
from jaxphy.nr.slot.parts import whole
from jaxphy.nr.slot.pusch import Pusch, block_sizes, control_sizes, form_of, transmissions_of
from jaxphy.nr.slot.schedule import Schedule
from jaxphy.nr.studies.air import Air, Lanes
from jaxphy.nr.tracking.channel import Channel, no_errors
from pallas_kernels.shared.ldpc.code import Effort
from pallas_kernels.shared.sizes import ceil_div

Counted = Literal["data", "ack", "csi1", "csi2"]
Wrong = Bool[Array, "lane ue"]
_SET_BY_THE_STUDY = (
    "estimator",
    "noise_var",
    "soft_buffer",
    "grid_start_prb",
    "subcarrier_spacing",
)


@dataclasses.dataclass(frozen=True, eq=False)
class Receiver:
    air: Air
    versions: tuple[int, ...] | None  # of each transmission, or None without HARQ
    count: Counted
    known_noise: bool
    options: dict[str, Any]  # the keywords of `receive` that the user may set

    def noise_var(self, snr_db: Array) -> Array | None:
        return noise_var_of(snr_db) if self.known_noise else None


def receiver_options(given: dict[str, Any]) -> dict[str, Any]:
    """With the defaults of `receive`."""
    if taken := [name for name in _SET_BY_THE_STUDY if name in given]:
        raise ValueError(f"the sweep sets {taken[0]} itself; see estimators and known_noise")
    parameters = inspect.signature(receive).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
    for name in given.keys() - defaults.keys():
        raise TypeError(f"receive() got an unexpected keyword argument {name!r}")
    options = {name: x for name, x in (defaults | given).items() if name not in _SET_BY_THE_STUDY}
    _settings(options), _decoding(options)  # Mistakes show before anything compiles.
    return options


def _settings(options: dict[str, Any]) -> Settings:
    names = "correct_frequency_offset", "shrinkage", "implementation"
    return check_settings(*(options[name] for name in names))


def _decoding(options: dict[str, Any]) -> tuple[Methods, Effort, float]:
    names = "equalizer", "demapper", "detector", "implementation"
    return (
        check_methods(*(options[name] for name in names)),
        check_effort(options["num_iterations"], options["early_stop"]),
        check_false_alarm(options["false_alarm"]),
    )


def ports_of(pusch: Pusch) -> tuple[int, ...]:
    """How many antenna ports each UE sends on."""
    return tuple(count_antenna_ports(np, form_of(pusch).rows)[0].tolist())


def layers_from_ports(pusch: Pusch, shape: tuple[int, int]) -> np.ndarray:
    """`[port, layer]`, padded to `shape`: it turns the ports' channel into the layers'."""
    from scipy.linalg import block_diag

    rows = form_of(pusch).rows
    matrix = np.eye(pusch.group.num_layers)
    if rows.tpmi is not None:
        each_ue = zip(precoders(np, rows)[0], ports_of(pusch), rows.layers_per_ue[0], strict=True)
        matrix = block_diag(*(own[:ports, :layers] for own, ports, layers in each_ue))
    padding = [(0, full - size) for size, full in zip(matrix.shape, shape, strict=True)]
    return np.pad(matrix, padding).astype(np.complex64)


def _count_bits(pusch: Pusch) -> np.ndarray:
    """`[part, ue]`: of the data, and then of each part of the UCI."""
    return np.array([block_sizes(pusch), *(control_sizes(pusch, x) for x in PARTS)], np.int32)


def _draw_payload(key: PRNGKeyArray, lanes: Lanes, counts: np.ndarray) -> dict[str, Any]:
    """For each part, the bits `[lane, count]` of each UE. Fewer are the first of more."""
    keys = lanes.keys(key)[:, 0]
    others = (jax.vmap(jax.random.fold_in, (0, None))(keys, 2**16 + i) for i in range(len(PARTS)))
    each = zip(("data", *PARTS), (keys, *others), counts.tolist(), strict=True)
    return {part: draw_bits(own, tuple(sizes)) for part, own, sizes in each}


def _of_layers(h: Array, matrix: Any) -> Array:
    ports = range(h.shape[2])
    terms = (h[:, :, port, None] * matrix[None, None, port, :, None, None] for port in ports)
    return functools.reduce(jnp.add, terms)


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
        payload = _draw_payload(key, lanes, _count_bits(pusch))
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
        result = decode_group(heard, pusch, self._sent(lanes), *_decoding(options), earlier)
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
        offset, settings = options["expected_frequency_offset"], _settings(options)
        return sound_group(rx_grid, piece, AUTO, air.start_prb, offset, air.spacing, settings)

    def _true_channel(self, h: Array) -> Array:
        pusch, group = self.pusch, self.pusch.group
        if any(tpmi is not None for tpmi in pusch.tpmi):
            h = _of_layers(h, layers_from_ports(pusch, (h.shape[2], group.num_layers)))
        return h if pusch.has_pieces else cut_channel(h, group, self.receiver.air.start_prb)


@jax.numpy_rank_promotion("allow")
def _on_every_symbol(slot: Slot, heard: Heard) -> Heard:
    """In the same shapes for every estimator."""
    part, errors = whole(slot), heard.channel.errors
    errors = no_errors(slot)._replace(spread=errors.on(part), mean_spread=errors.mean)
    channel = Channel(heard.channel.on(part), None, errors)
    return heard.replace(channel=channel, noise_trusted=None, error_trusted=None)


class Grant(NamedTuple):
    """A `Pusch` as arrays."""

    schedules: Schedule  # one for each transmission
    num_bits: Int32[np.ndarray, "part ue"]
    layers_from_ports: np.ndarray

    @property
    def first_byte(self) -> Int32[Array, " ue"]:
        lengths = ceil_div(self.num_bits[0], 8)
        return jnp.cumsum(lengths) - lengths

    def schedule(self, lanes: Lanes) -> Schedule:
        has_harq = self.schedules.batch_shape != (1,)
        return jax.tree.map(lambda x: x[lanes.attempt if has_harq else 0], self.schedules)


def serves_schedules(estimator: EstimatorChoice) -> bool:
    names = AUTO, "mmse", TRUE_CHANNEL
    return isinstance(estimator, Filters) or any(is_named(estimator, name) for name in names)


class ScheduledModem:
    """Its PUSCHs differ only in their `Grant`, so they share each stage."""

    def __init__(self, receiver: Receiver, puschs: Sequence[Pusch]) -> None:
        self.receiver, groups = receiver, [pusch.group for pusch in puschs]
        counts = np.array(list(map(_count_bits, puschs)))
        self._num_ues, self._most_bits = counts.shape[-1], counts.max(axis=0)
        self._num_bytes = max(int(ceil_div(counts[:, 0], 8).sum(axis=1).max()), 1)
        self._num_ports = max(sum(ports_of(pusch)) for pusch in puschs)
        self._capacities: dict[str, Any] = {
            "max_groups": max(len(pusch.pieces) for pusch in puschs),
            "max_layers": max(group.num_layers for group in groups),
            "max_positions": max(len(group.dmrs.positions) for group in groups),
            "max_dmrs_length": max(group.dmrs.length for group in groups),
            "config_type": groups[0].dmrs.config_type,
            "max_bits": 8 * self._num_bytes,
            "whole_pusch": any(map(needs_whole_pusch, puschs)),
        }

    def grant(self, pusch: Pusch) -> Grant:
        versions = self.receiver.versions
        schedules = [
            Schedule.from_pusch(
                [pusch.replace(rv=rv)],
                process=np.arange(self._num_ues) if versions else -1,
                retransmission=attempt > 0,
                **self._capacities,
            )
            for attempt, rv in enumerate(versions or [pusch.rv])
        ]
        return Grant(
            jax.tree.map(lambda *tables: np.stack(tables), *schedules),
            _count_bits(pusch),
            layers_from_ports(pusch, (self._num_ports, self._capacities["max_layers"])),
        )

    def blank(self, count: int) -> SoftPool | None:
        if not self.receiver.versions:
            return None
        pool = SoftPool.create(self._num_ues, self._most_bits[0])
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), pool)

    def send(self, shared: tuple[PRNGKeyArray, Grant], lanes: Lanes, _: None) -> tuple[Any, Array]:
        (key, grant), air = shared, self.receiver.air
        widths = self._most_bits.max(axis=1, keepdims=True).repeat(self._num_ues, axis=1)
        drawn = _draw_payload(key, lanes, np.maximum(widths, [[1], [0], [0], [0]]))
        payload = {x: jnp.packbits(jnp.stack(y, 1), -1) for x, y in drawn.items() if y[0].size}
        places = jnp.arange(self._num_bytes, dtype=jnp.int32)
        ue = (places[:, None] >= grant.first_byte[None, 1:]).sum(axis=1, dtype=jnp.int32)
        payload["data"] = payload["data"][:, ue, places - grant.first_byte[ue]]
        control: Any = {f"{part}_bits": payload[part] for part in PARTS if part in payload}
        tx_grid = transmit_schedule(
            payload["data"],
            grant.schedule(lanes),
            air.sizes.num_prb,
            **control,
            num_antenna_ports=self._num_ports,
            grid_start_prb=air.start_prb,
            packed=True,
        )
        return payload, tx_grid[:, 0]

    def receive(
        self,
        estimator: EstimatorChoice,
        shared: tuple[Array, Grant],
        lanes: Lanes,
        pool: SoftPool | None,
        payload: dict[str, Array],
        rx_grid: Array,
        h: Array | None,
    ) -> tuple[Wrong, SoftPool | None]:
        (snr_db, grant), receiver, ues = shared, self.receiver, slice(self._num_ues)
        if h is not None:
            estimator = _of_layers(h, grant.layers_from_ports)[:, None]
        result = receive_schedule(
            rx_grid[:, None],
            grant.schedule(lanes),
            estimator,
            pool=pool,
            noise_var=receiver.noise_var(snr_db),
            grid_start_prb=receiver.air.start_prb,
            subcarrier_spacing=receiver.air.spacing,
            **receiver.options,
        )
        wrong, sizes = {}, dict(zip(("data", *PARTS), grant.num_bits, strict=True))
        for part in (part for part in PARTS if part in payload):
            found = jnp.packbits(getattr(result, f"{part}_bits")[:, ues], axis=-1)
            flips = found[..., : payload[part].shape[-1]] ^ payload[part]
            wrong[part] = _any_between(flips, jnp.zeros_like(sizes[part]), sizes[part])
        if receiver.count != "data":
            return wrong[receiver.count], None
        flips = result.data[:, None] ^ payload["data"][:, None]
        failed = _any_between(flips, grant.first_byte, sizes["data"]) | ~result.crc_ok[:, ues]
        for own in wrong.values():
            failed |= own & (sizes["data"] == 0)[None]
        return failed, result.pool


@jax.numpy_rank_promotion("allow")
def _any_between(flips: UInt8[Array, "lane ue byte"], first_byte: Array, num_bits: Array) -> Wrong:
    place = jnp.arange(flips.shape[-1], dtype=jnp.int32) - first_byte[:, None]
    unused = jnp.where(place < 0, 8, jnp.clip(8 * (place + 1) - num_bits[:, None], 0, 8))
    return (flips.astype(jnp.int32) >> unused).any(axis=-1)
