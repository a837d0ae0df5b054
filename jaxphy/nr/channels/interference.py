"""UEs that a receiver is not told of, and what any UE sends when its bits do not matter."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy._core.struct import Struct
from jaxphy.nr.channels import ranges
from jaxphy.nr.channels.protocol import ChannelModel
from jaxphy.nr.channels.senders import Senders, UeChannel, check_channel
from jaxphy.nr.grid.dmrs import Dmrs
from jaxphy.nr.grid.group import UeGroup, check_group, layers_of_ues
from jaxphy.nr.grid.numerology import MAX_PUSCH_IDENTITY, SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.resources import data_mask
from jaxphy.nr.slot.pilots import dmrs_grid

_MAX_INTERFERERS = 32


class Interferer(Struct):
    """A UE of another cell, which sends DM-RS and random QPSK data.

    Attributes:
        channel: As for `UeChannel`, or one of those.
        power_db: Of each of its layers, relative to the power that `snr_db` speaks of. It adds to
            that of a `UeChannel`. An array makes a batch.
        group: Its allocation and DM-RS; not a batch. None is one layer on all the PRBs and
            symbols, with the wanted UEs' DM-RS symbols and another scrambling identity.
    """

    channel: UeChannel
    power_db: Float32[Array, "..."]
    group: UeGroup | None

    def __init__(
        self,
        channel: ChannelModel | UeChannel | str,
        power_db: Any = 0.0,
        group: UeGroup | None = None,
    ) -> None:
        if group is not None:
            check_group(group)
            if group.batch_shape:
                raise ValueError(f"an interferer's group is no batch, got {group.batch_shape}")
        own = channel if isinstance(channel, UeChannel) else UeChannel(channel)
        power = ranges.scalar_leaves({"power_db": ranges.POWER_DB}, power_db=power_db)
        self._set(channel=own, group=group, **power)


Groups = tuple[UeGroup | None, ...]


def check_interferers(interferers: Any) -> tuple[Senders, Groups]:
    each = interferers if isinstance(interferers, Sequence) else [interferers]
    checks.static_int("the number of interferers", len(each), 0, _MAX_INTERFERERS)
    senders: Senders = ()
    for own in each:
        checks.instance("an interferer", own, Interferer, "build one with nr.Interferer(channel)")
        common_batch_shape(power_db=own.power_db.shape, UeChannel=own.channel.power_db.shape)
        power_db = jnp.add(*jnp.broadcast_arrays(own.power_db, own.channel.power_db))
        ports_per_ue = (1,) if own.group is None else layers_of_ues(own.group)
        senders += check_channel(own.channel.replace(power_db=power_db), ports_per_ue)
    return senders, tuple(own.group for own in each)


def interference(
    key: PRNGKeyArray, groups: Groups, wanted: UeGroup, start_prb: Any, num_prb: int
) -> list[Complex64[Array, "layer 14 subcarrier"]]:
    """What each interferer sends on `num_prb` PRBs from `start_prb`."""
    grids = []
    for number, group in enumerate(groups, 1):
        if group is None:
            dmrs = wanted.dmrs
            group = UeGroup(
                Dmrs(dmrs.symbols, dmrs.length, dmrs.config_type),
                num_prb,
                start_prb=start_prb,
                n_id=(wanted.n_id.max() + number) % (MAX_PUSCH_IDENTITY + 1),
                extended_cp=wanted.extended_cp,
            )
        elif group.extended_cp != wanted.extended_cp:
            raise ValueError(
                f"an interferer's group must have extended_cp={wanted.extended_cp}, as the wanted "
                "UEs do"
            )
        sent = random_grid(jax.random.fold_in(key, 2**20 + number), group)
        first = SUBCARRIERS_PER_PRB * (start_prb - group.start_prb)
        own = first + np.arange(SUBCARRIERS_PER_PRB * num_prb, dtype=np.int32)
        grids.append(
            jnp.asarray(sent)
            .at[..., own]
            .get(fill_value=0, mode="fill", wrap_negative_indices=False)
        )
    return grids


def random_grid(key: PRNGKeyArray, group: UeGroup) -> Complex64[Array, "layer 14 subcarrier"]:
    """A group's DM-RS, among random QPSK data."""
    mask = data_mask(group)
    bits = jax.random.bernoulli(key, jnp.float32(0.5), (group.num_layers, *mask.shape, 2))
    signs = 1 - 2 * bits.astype(jnp.float32)
    return dmrs_grid(group) + jnp.where(mask[None], checks.join_pairs(signs) / math.sqrt(2), 0)
