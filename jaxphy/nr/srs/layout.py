"""Where each port of a slot's UEs sends, and what. The same code runs in NumPy and in JAX."""

import functools
import itertools
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int32

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy._core.struct import Struct, static
from jaxphy.nr.grid.gold import gold_bits
from jaxphy.nr.grid.low_papr import hopping_masks
from jaxphy.nr.grid.numerology import MAX_COMMON_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.srs.resource import Form, Srs, form_of
from pallas_kernels.shared.low_papr import BITS_PER_HOP, NUM_SEQUENCE_GROUPS, SEQUENCE_HOPPING

_FEWEST_PILOTS_OF_SECOND_SEQUENCE = 72


class Sounding(Struct):
    """The UEs of a slot as one table, so that their number costs no further kernels."""

    forms: tuple[Form, ...] = static()
    values: Int32[Array, "... ue leaf"]  # in the order of `Form.limits`
    grid_start_prb: Int32[Array, "..."]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.grid_start_prb.shape

    @property
    def times(self) -> Int32[Array, "... ue 2"]:
        """The slot's number and the frame's."""
        first = list(self.forms[0].limits).index("slot_number")
        return self.values[..., first : first + 2]

    @property
    def ports_per_ue(self) -> tuple[int, ...]:
        return tuple(form.num_ports for form in self.forms)

    @property
    def ue_of_ports(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.forms), dtype=np.int32), self.ports_per_ue)


class Layout(NamedTuple):
    """Arrays `[..., port, symbol]`, over the symbols of the longest SRS, or `[..., port, 1]`."""

    num_ports: np.ndarray  # of the UE
    comb: np.ndarray
    num_prb: np.ndarray
    num_shifts: np.ndarray
    comb_offset: Array
    cyclic_shift: Array
    is_sent: Array
    symbol: Array
    first_prb: Array  # in the grid
    group: Array  # u
    number: Array  # v
    # With these, the PUSCH's generator gives the same sequence.
    identity: Array
    hopping: np.ndarray
    symbol_in_frame: Array


class _Columns(NamedTuple):
    """The forms, as int32 `[port, 1]`, or `[port, 1, level]` for the tree."""

    port: np.ndarray
    num_ports: np.ndarray
    comb: np.ndarray
    num_prb: np.ndarray
    num_pilots: np.ndarray
    num_shifts: np.ndarray
    num_symbols: np.ndarray
    repetition: np.ndarray
    period: np.ndarray  # 0 if aperiodic
    slots_per_frame: np.ndarray
    hops_group: np.ndarray
    hops_sequence: np.ndarray
    widths: np.ndarray
    branches: np.ndarray
    hop_branches: np.ndarray


def tabulate(srs: Srs | Sequence[Srs], grid_start_prb: ArrayLike) -> Sounding:
    ues = cast(list[Srs], list(srs) if isinstance(srs, list | tuple) else [srs])
    if not ues:
        raise ValueError("srs must list at least one Srs, got none")
    for ue in ues:
        checks.instance("srs", ue, Srs, "build one for each UE with nr.Srs, and pass a list")
    checks.leaves_of_type("srs", ues, "int32", "change them with srs.replace")
    forms = tuple(map(form_of, ues))
    if len(spacings := {form.subcarrier_spacing for form in forms}) > 1:
        raise ValueError(f"the UEs of a grid share one subcarrier_spacing, got {sorted(spacings)}")
    origin = checks.integers("grid_start_prb", grid_start_prb, 0, MAX_COMMON_PRB - 1)
    shapes = {f"srs[{index}]": ue.batch_shape for index, ue in enumerate(ues)}
    batch = common_batch_shape(**shapes, grid_start_prb=origin.shape)
    xp = _namespace(ues, origin)
    listed = (jax.tree.leaves(ue) + [np.int32(0)] * (ue.offset is None) for ue in ues)
    origin, *leaves = xp.broadcast_arrays(origin, *itertools.chain(*listed))
    values = xp.stack(leaves, axis=-1).reshape(*batch, len(ues), len(leaves) // len(ues))
    return Sounding(forms, values, origin)


@jax.numpy_rank_promotion("allow")
def lay_out(sounding: Sounding) -> Layout:
    xp, form = _namespace(sounding), _columns(sounding.forms)
    values = xp.moveaxis(sounding.values[..., sounding.ue_of_ports, :, None], -2, 0)
    comb_offset, shift, start_symbol, n_rrc, n_shift, sequence_id, slot, frame, offset = values
    index = np.arange(form.num_symbols.max(), dtype=np.int32)
    own_index = np.minimum(index, form.num_symbols - 1)

    slots, period = form.slots_per_frame * frame + slot - offset, np.maximum(form.period, 1)
    hops_per_slot = np.minimum(form.period, 1) * form.num_symbols // form.repetition
    hop = slots // period * hops_per_slot + own_index // form.repetition
    origin = sounding.grid_start_prb[..., None, None]

    symbol_in_frame = SYMBOLS_PER_SLOT * slot + start_symbol + own_index
    group, number = _base_sequence(xp, form, sequence_id, symbol_in_frame)
    is_odd_of_four = (form.num_ports == 4) & (form.port % 2 == 1)
    changes_comb = (is_odd_of_four & (2 * shift >= form.num_shifts)).astype(np.int32)
    return Layout(
        num_ports=form.num_ports,
        comb=form.comb,
        num_prb=form.num_prb,
        num_shifts=form.num_shifts,
        comb_offset=(comb_offset + changes_comb * (form.comb // 2)) % form.comb,
        cyclic_shift=(shift + form.num_shifts * form.port // form.num_ports) % form.num_shifts,
        is_sent=(slots % period == 0) & (index < form.num_symbols),
        symbol=start_symbol + own_index,
        first_prb=n_shift - origin + _place_in_tree(xp, form, n_rrc, hop),
        group=group,
        number=number,
        identity=xp.where(form.hops_group == 1, group, sequence_id),
        hopping=SEQUENCE_HOPPING * form.hops_sequence,
        symbol_in_frame=symbol_in_frame,
    )


@jax.numpy_rank_promotion("allow")
def is_in_range(sounding: Sounding) -> Bool[Array, "ue leaf"]:
    """The constructor cannot check traced values."""
    highs = np.array([[x.high for x in form.limits.values()] for form in sounding.forms], np.int32)
    values, origin = sounding.values, sounding.grid_start_prb
    return (values >= 0) & (values <= highs) & (origin >= 0) & (origin < MAX_COMMON_PRB)


def _place_in_tree(xp: ModuleType, form: _Columns, n_rrc: Array, hop: Array) -> Array:
    """In PRBs, by §6.4.1.4.3. The tree's root has no branches."""
    place, above = xp.zeros_like(hop), np.ones_like(form.port)
    for level in range(1, form.widths.shape[-1]):
        width, count, hops = (
            x[..., level] for x in (form.widths, form.branches, form.hop_branches)
        )
        turn = hop % (above * hops) // above
        step = hops // 2 * turn + (1 - hops % 2) * (turn // 2)
        place, above = place + width * ((step + 4 * n_rrc // width) % count), above * hops
    return place


def _base_sequence(
    xp: ModuleType, form: _Columns, sequence_id: Array, symbol_in_frame: Array
) -> tuple[Array, Array]:
    """Unlike the PUSCH's, both kinds of hopping start from the identity itself."""

    def bit(index: Array) -> Array:
        return gold_bits(sequence_id, xp.take(hopping_masks(), index, mode="clip"))

    group, number = sequence_id + 0 * symbol_in_frame, 0 * symbol_in_frame
    if form.hops_group.any():
        hop = sum(bit(BITS_PER_HOP * symbol_in_frame + i) << i for i in range(BITS_PER_HOP))
        group += form.hops_group * hop
    if form.hops_sequence.any():
        number = form.hops_sequence * bit(symbol_in_frame)
    return group % NUM_SEQUENCE_GROUPS, number


@functools.lru_cache(maxsize=64)
def _columns(forms: tuple[Form, ...]) -> _Columns:
    def row(form: Form, port: int) -> list[object]:
        has_second = form.num_pilots >= _FEWEST_PILOTS_OF_SECOND_SEQUENCE
        derived = {
            "port": port,
            "period": form.period or 0,
            "hops_group": form.hopping == "group",
            "hops_sequence": form.hopping == "sequence" and has_second,
        }
        return [derived[x] if x in derived else getattr(form, x) for x in _Columns._fields]

    rows = [row(form, port) for form in forms for port in range(form.num_ports)]
    return _Columns(*(np.array(column, np.int32)[:, None] for column in zip(*rows, strict=True)))


def _namespace(*values: object) -> ModuleType:
    return jnp if checks.is_traced(values) else np
