"""A UE group: the layers that share the same PRBs and symbols."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int32

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy._core.struct import Struct, static
from jaxphy.nr.grid.dmrs import Dmrs
from jaxphy.nr.grid.identities import (
    check_identity,
    check_layers_per_ue,
    check_ports,
    check_transform_precoding,
    max_n_id,
    repeats_pilots,
)
from jaxphy.nr.grid.numerology import (
    MAX_COMMON_PRB,
    MAX_PRB,
    MAX_PRG_SIZE,
    MAX_SLOT_NUMBER,
    symbols_in_slot,
)
from jaxphy.nr.grid.positions import check_symbol_span

Integers = ArrayLike | Sequence[Any]


class UeGroup(Struct):
    """The UEs scheduled on one contiguous allocation, whose layers are estimated together.

    Static fields set shapes. The others are int32 leaves: they can be traced and batched, and a
    new value never recompiles.

    Attributes:
        dmrs: The DM-RS pattern. Static.
        num_prb: The width of the allocation, 1 to 275. Static.
        start_symbol: The first symbol of the PUSCH. Static.
        num_symbols: Its length in symbols; by default, all of the slot. Static.
        layers_per_ue: How consecutive layers divide among UEs; None is one UE. Static.
        prg_size: The PRBs, 1 to 4, over which the UEs keep one precoder, counted from the start
            of the allocation. No filter reaches across two. None is the whole allocation. Static.
        extended_cp: Whether the slot has the extended prefix: 12 symbols, at 60 kHz. A received
            grid may then have 12 symbols. All other arrays keep 14, and leave two unused. Static.
        ports: The DM-RS port of each layer, from 0.
        start_prb: The first PRB, counted from common resource block 0.
        slot_number: The slot in the frame.
        n_id: The scrambling identity, 0 to 65535: one for all layers, or one each. With
            transform precoding it is the PUSCH identity or the cell ID, 0 to 1007.
        n_scid: The sequence initialisation bit, likewise. Transform precoding does not use it.
    """

    dmrs: Dmrs = static()
    num_prb: int = static()
    start_symbol: int = static()
    num_symbols: int = static()
    layers_per_ue: tuple[int, ...] | None = static()
    prg_size: int | None = static()
    extended_cp: bool = static()
    ports: Int32[Array, "... layer"]
    start_prb: Int32[Array, "..."]
    slot_number: Int32[Array, "..."]
    n_id: Int32[Array, "... layer"]
    n_scid: Int32[Array, "... layer"]

    def __init__(
        self,
        dmrs: Dmrs,
        num_prb: int,
        *,
        start_symbol: int = 0,
        num_symbols: int | None = None,
        layers_per_ue: Sequence[int] | None = None,
        prg_size: int | None = None,
        extended_cp: bool = False,
        ports: Integers = (0,),
        start_prb: Integers = 0,
        slot_number: Integers = 0,
        n_id: Integers = 0,
        n_scid: Integers = 0,
    ) -> None:
        checks.instance("dmrs", dmrs, Dmrs, "build one with nr.Dmrs(symbols=...)")
        num_prb = checks.static_int("num_prb", num_prb, 1, MAX_PRB)
        extended_cp = checks.flag("extended_cp", extended_cp)
        in_slot = symbols_in_slot(extended_cp)
        num_symbols = in_slot if num_symbols is None else num_symbols
        start_symbol, num_symbols = check_symbol_span(start_symbol, num_symbols, in_slot)
        if dmrs.symbols[0] < start_symbol or dmrs.symbols[-1] >= start_symbol + num_symbols:
            raise ValueError(
                f"DM-RS symbols {dmrs.symbols} must lie within the PUSCH, symbols "
                f"{start_symbol}..{start_symbol + num_symbols - 1}; check start_symbol and "
                "num_symbols"
            )

        if prg_size is not None:
            prg_size = checks.static_int("prg_size", prg_size, 1, MAX_PRG_SIZE)
        ports = check_ports(dmrs, ports)
        num_layers = ports.shape[-1]
        layers_per_ue = check_layers_per_ue(layers_per_ue, num_layers)
        if dmrs.transform_precoding:
            check_transform_precoding(num_prb, layers_per_ue or (num_layers,))

        per_layer = {
            "ports": ports,
            "n_id": check_identity("n_id", n_id, max_n_id(dmrs), num_layers),
            "n_scid": check_identity("n_scid", n_scid, 1, num_layers),
        }
        per_group = {
            "start_prb": checks.integers("start_prb", start_prb, 0, MAX_COMMON_PRB - num_prb),
            "slot_number": checks.integers("slot_number", slot_number, 0, MAX_SLOT_NUMBER),
        }
        batch = common_batch_shape(
            **{name: value.shape[:-1] for name, value in per_layer.items()},
            **{name: value.shape for name, value in per_group.items()},
        )
        shape = (*batch, num_layers)
        self._set(
            dmrs=dmrs,
            num_prb=num_prb,
            start_symbol=start_symbol,
            num_symbols=num_symbols,
            layers_per_ue=layers_per_ue,
            prg_size=prg_size,
            extended_cp=extended_cp,
            **{name: checks.leaf(value, np.int32, shape) for name, value in per_layer.items()},
            **{name: checks.leaf(value, np.int32, batch) for name, value in per_group.items()},
        )
        identity = (self.ports, self.n_id, self.n_scid)
        if not checks.is_traced(identity) and repeats_pilots(dmrs, *map(np.asarray, identity)):
            raise ValueError(
                f"ports {np.asarray(self.ports).tolist()} repeat a port with the same sequence, "
                "so two layers would send the same pilots; give each layer its own port"
            )

    @property
    def num_layers(self) -> int:
        return self.ports.shape[-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of the leaves: `()` for one group, `(n,)` after `stack_groups`."""
        return self.ports.shape[:-1]

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, checked like a new one."""
        if "ports" in changes:
            # An identity that all layers share also fits another number of layers.
            for name in {"n_id", "n_scid"} - changes.keys():
                identity = getattr(self, name)
                if not checks.is_traced(identity) and not np.diff(identity).any():
                    changes[name] = np.asarray(identity)[..., :1]
        return super().replace(**changes)


def stack_groups(groups: Sequence[UeGroup]) -> UeGroup:
    """Stack groups along a new leading axis, for `vmap` or for a batched call.

    They may differ in ports, identities, slots and start PRBs, but not in a static field or in
    their number of layers.
    """
    if isinstance(groups, UeGroup) or not (groups := list(groups)):
        raise ValueError("groups must be a list of at least one UeGroup")
    for index, group in enumerate(groups):
        checks.instance(f"groups[{index}]", group, UeGroup, "build each with nr.UeGroup")
        for name in _SHARED_BY_A_STACK:
            if getattr(group, name) != getattr(groups[0], name):
                raise ValueError(
                    f"stacked groups must have the same {name}, but group 0 has "
                    f"{getattr(groups[0], name)} and group {index} has {getattr(group, name)}; "
                    "make one call for each kind of group"
                )
    stack: Any = jnp.stack if checks.is_traced(groups) else np.stack
    return jax.tree.map(lambda *leaves: checks.leaf(stack(leaves), np.int32), *groups)


_SHARED_BY_A_STACK = (
    "dmrs",
    "num_prb",
    "start_symbol",
    "num_symbols",
    "num_layers",
    "layers_per_ue",
    "prg_size",
    "extended_cp",
    "batch_shape",
)


def layers_of_ues(group: UeGroup) -> tuple[int, ...]:
    return group.layers_per_ue or (group.num_layers,)


def split_ues(values: Array, group: UeGroup, axis: int) -> list[Array]:
    """Divide an axis of layers among the UEs."""
    return jnp.split(values, np.cumsum(layers_of_ues(group))[:-1].tolist(), axis=axis)


def one_for_each_ue(name: str, values: Any, group: UeGroup) -> list[Any]:
    """From a list or tuple with an array for each UE, or from a lone UE's array."""
    num_ues = len(layers_of_ues(group))
    is_list = isinstance(values, list | tuple) and not any(map(np.isscalar, values[:1]))
    arrays = list(values) if is_list else [values]
    if len(arrays) != num_ues:
        raise ValueError(
            f"{name} must be a tuple with an array for each of the group's {num_ues} UEs, got "
            f"{len(arrays)}; the group's layers_per_ue sets its UEs"
        )
    return arrays


def check_group(group: Any) -> None:
    remedy = "build one with nr.UeGroup, or join several with nr.stack_groups"
    checks.instance("group", group, UeGroup, remedy)
    checks.leaves_of_type("group", group, "int32", "change them with group.replace")
