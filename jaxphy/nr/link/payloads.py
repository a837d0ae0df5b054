"""The bits that a transmitter is given, checked and packed."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, UInt8

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy.nr.coding.mixed import check_rows, join_rows
from jaxphy.nr.control.codes import MAX_CONTROL_BITS
from jaxphy.nr.coding.packed import take
from jaxphy.nr.control.placement import Placement
from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.grid.group import one_for_each_ue
from jaxphy.nr.slot.blocks import has_ue
from jaxphy.nr.slot.pusch import Pusch, control_sizes
from jaxphy.nr.slot.schedule import Schedule, columns_of
from pallas_kernels.shared.sizes import ceil_div

Bits = ArrayLike | Sequence[ArrayLike | None] | None
_MAX_BYTES = ceil_div(MAX_CONTROL_BITS, 8)


def bits_of_ues(name: str, given: Any, sizes: Sequence[int], pusch: Pusch) -> list[Any]:
    """uint8 `[..., size]` for each UE. One that sends none may have None."""
    arrays: list[Any] = (
        [None] * len(sizes) if given is None else one_for_each_ue(name, given, pusch.group)
    )
    for ue, size in enumerate(sizes):
        arrays[ue] = checks.bits(name, np.zeros(0, np.uint8) if arrays[ue] is None else arrays[ue])
        if arrays[ue].shape[-1:] != (size,):
            source = "block.size" if name == "bits" else f"uci.num_{name}"
            raise ValueError(
                f"{name} must be [..., {size}], as in {source} of UE {ue}, got "
                + ("none" if given is None else f"shape {arrays[ue].shape}")
            )
    return arrays


def control_of_pusch(pusch: Pusch, given: Sequence[Any]) -> list[Any]:
    """From an argument for each part to the arrays that have bits, in the order `[ue, part]`."""
    of_parts = [
        bits_of_ues(f"{part}_bits", own, control_sizes(pusch, part), pusch)
        for part, own in zip(PARTS, given, strict=True)
    ]
    # XLA's partitioner crashes on an empty argument of `shard_map`.
    return [bits for of_ue in zip(*of_parts, strict=True) for bits in of_ue if bits.shape[-1]]


def pack_control(bits: Array, placement: Placement) -> UInt8[Array, "ue part byte"]:
    """From those arrays end to end. What follows a part's own bits is arbitrary."""
    counts = placement.num_bits
    firsts = (counts.cumsum() - counts.ravel()).reshape(*counts.shape, 1)
    return jnp.packbits(take(bits & 1, firsts + np.arange(placement.max_bits)), axis=-1)


def data_of_schedule(bits: Any, schedule: Schedule, packed: bool, max_bits: int) -> Any:
    """uint8 `[..., byte]`."""
    if packed:
        return _check_packed("bits", bits, 1, "byte")
    rows = _check_list("bits", bits, schedule, schedule.block_size)
    return join_rows([np.packbits(row) for row in rows], ceil_div(max_bits, 8), np.uint8)


def control_of_schedule(given: Sequence[Any], schedule: Schedule, packed: bool) -> Any:
    """uint8 `[..., ue, part, byte]`, or None for a schedule that has no room for any."""
    if not schedule.whole_pusch:
        for part, own in zip(PARTS, given, strict=True):
            if any(np.size(bits) for bits in jax.tree.leaves(own)):
                raise ValueError(f"got {part}_bits, but no UE of the schedule has num_{part}_bits")
        return None
    shape, arrays = (schedule.table.shape[-2] * schedule.max_ues, _MAX_BYTES), {}
    for part, own in zip(PARTS, given, strict=True):
        name, counts = f"{part}_bits", getattr(schedule, f"num_{part}_bits")
        if packed and own is not None:
            arrays[name] = _check_packed(name, own, 2, "ue, byte")
        elif packed and (
            checks.is_traced(schedule) or not np.any(counts[has_ue(columns_of(schedule))])
        ):
            arrays[name] = np.zeros((1, 1), np.uint8)
        else:
            rows = _check_list(name, own, schedule, counts)
            arrays[name] = np.zeros(shape, np.uint8)
            for ue, row in enumerate(map(np.packbits, rows)):
                arrays[name][ue, : len(row)] = row
    batch = common_batch_shape(**{name: x.shape[:-2] for name, x in arrays.items()})
    xp: Any = jnp if checks.is_traced(arrays) else np
    filled = (xp.broadcast_to(_resized(xp, x, shape), batch + shape) for x in arrays.values())
    return xp.stack(list(filled), axis=-2)


def _resized(xp: Any, values: Any, shape: tuple[int, int]) -> Any:
    own = values[..., : shape[0], : shape[1]]
    return xp.pad(
        own, [(0, 0)] * (own.ndim - 2) + [(0, n) for n in np.subtract(shape, own.shape[-2:])]
    )


def _check_packed(name: str, value: Any, rank: int, axes: str) -> Any:
    data = checks.array(name, value, "biuf")
    if data.dtype != np.uint8 or data.ndim < rank or not data.shape[-1]:
        raise ValueError(
            f"packed {name} must be uint8 [..., {axes}], got {data.dtype}{list(data.shape)}"
        )
    return data


def _check_list(name: str, given: Any, schedule: Schedule, sizes: Any) -> list[np.ndarray]:
    if checks.is_traced(given, schedule) or schedule.batch_shape:
        raise ValueError(
            f"under jit or for a batch of schedules, pack {name} into uint8 as np.packbits does, "
            "and pass packed=True"
        )
    lengths = np.asarray(sizes)[has_ue(columns_of(schedule))].tolist()
    of_ues = [None] * len(lengths) if given is None else given
    of_ues = of_ues if isinstance(of_ues, list | tuple) else [of_ues]
    return check_rows(name, [[] if x is None else x for x in of_ues], lengths, checks.bits)
