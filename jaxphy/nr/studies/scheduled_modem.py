"""A study's transmitter and receiver for any PUSCH of a list, as stages for `Program`."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32, PRNGKeyArray, UInt8

from jaxphy.nr.coding.pool import SoftPool
from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.link.estimators import AUTO, TRUE_CHANNEL, EstimatorChoice, is_named
from jaxphy.nr.link.receiver import receive_schedule
from jaxphy.nr.link.schedule_transmitter import transmit_schedule
from jaxphy.nr.slot.listing import needs_whole_pusch
from jaxphy.nr.slot.pusch import Pusch
from jaxphy.nr.slot.schedule import Schedule
from jaxphy.nr.studies.air import Lanes
from jaxphy.nr.studies.modem import (
    Receiver,
    Wrong,
    count_bits,
    draw_payload,
    layers_from_ports,
    of_layers,
    ports_of,
)
from pallas_kernels.shared.sizes import ceil_div


class Grant(NamedTuple):
    """A `Pusch` as arrays."""

    schedules: Schedule  # one for each transmission
    num_bits: Int32[np.ndarray, "part ue"]
    layers_from_ports: np.ndarray

    @property
    def first_byte(self) -> Int32[Array, " ue"]:
        lengths = ceil_div(self.num_bits[0], 8)
        return jnp.cumsum(lengths) - lengths

    def schedule(self, attempt: Any) -> Schedule:
        has_harq = self.schedules.batch_shape != (1,)
        return jax.tree.map(lambda x: x[attempt if has_harq else 0], self.schedules)


def serves_schedules(estimator: EstimatorChoice) -> bool:
    names = AUTO, "mmse", TRUE_CHANNEL
    return isinstance(estimator, Filters) or any(is_named(estimator, name) for name in names)


class ScheduledModem:
    """Its PUSCHs differ only in their `Grant`, so they share each stage."""

    def __init__(self, receiver: Receiver, puschs: Sequence[Pusch]) -> None:
        self.receiver, groups = receiver, [pusch.group for pusch in puschs]
        counts = np.array(list(map(count_bits, puschs)))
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
            count_bits(pusch),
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
        drawn = draw_payload(key, lanes, np.maximum(widths, [[1], [0], [0], [0]]))
        payload = {x: jnp.packbits(jnp.stack(y, 1), -1) for x, y in drawn.items() if y[0].size}
        places = jnp.arange(self._num_bytes, dtype=jnp.int32)
        ue = (places[:, None] >= grant.first_byte[None, 1:]).sum(axis=1, dtype=jnp.int32)
        payload["data"] = payload["data"][:, ue, places - grant.first_byte[ue]]
        control: Any = {f"{part}_bits": payload[part] for part in PARTS if part in payload}
        tx_grid = transmit_schedule(
            payload["data"],
            grant.schedule(lanes.attempt),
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
        one = functools.partial(self._receive_one, estimator, *shared)
        each: Any = lanes.attempt, pool, payload, rx_grid, h
        # A CPU would give every code block of a batch the size and iterations of the worst.
        if jax.default_backend() == "cpu":
            return lax.map(lambda own: one(*own), each)
        return jax.vmap(one)(*each)

    def _receive_one(
        self,
        estimator: EstimatorChoice,
        snr_db: Array,
        grant: Grant,
        attempt: Array,
        pool: SoftPool | None,
        payload: dict[str, Array],
        rx_grid: Array,
        h: Array | None,
    ) -> tuple[Bool[Array, " ue"], SoftPool | None]:
        receiver, ues = self.receiver, slice(self._num_ues)
        result = receive_schedule(
            rx_grid[None],
            grant.schedule(attempt),
            estimator if h is None else of_layers(h[None], grant.layers_from_ports),
            pool=pool,
            noise_var=receiver.noise_var(snr_db),
            subcarrier_spacing=receiver.air.spacing,
            grid_start_prb=receiver.air.start_prb,
            **receiver.options,
        )
        wrong, sizes = {}, dict(zip(("data", *PARTS), grant.num_bits, strict=True))
        for part in (part for part in PARTS if part in payload):
            found = jnp.packbits(getattr(result, f"{part}_bits")[ues], axis=-1)
            flips = found[:, : payload[part].shape[-1]] ^ payload[part]
            wrong[part] = _any_between(flips, jnp.zeros_like(sizes[part]), sizes[part])
        if receiver.count != "data":
            return wrong[receiver.count], None
        flips = (result.data ^ payload["data"])[None]
        failed = _any_between(flips, grant.first_byte, sizes["data"]) | ~result.crc_ok[ues]
        for own in wrong.values():
            failed |= own & (sizes["data"] == 0)
        return failed, result.pool


def _any_between(flips: UInt8[Array, "#ue byte"], first_byte: Array, num_bits: Array) -> Array:
    place = jnp.arange(flips.shape[-1], dtype=jnp.int32)[None] - first_byte[:, None]
    unused = jnp.where(place < 0, 8, jnp.clip(8 * (place + 1) - num_bits[:, None], 0, 8))
    return (flips.astype(jnp.int32) >> unused).any(axis=-1)
