"""What each UE of a slot's rows sends: its transport block, and what shares the code word.

`xp` is NumPy or `jax.numpy`. Arrays broadcast to `[..., group, ue]`. A wrong row gives any values.
"""

from typing import Any, NamedTuple

from jaxphy.nr.coding.segmentation import MAX_BITS, choose_base_graph, rate_for_graph, segment
from jaxphy.nr.coding.sizes import RATE_UNIT, Scheme, block_size, look_up_mcs
from jaxphy.nr.control.sizes import ControlSizes, size_control
from jaxphy.nr.grid.ptrs import FIRST_LAYER, ptrs_prb, ptrs_subcarrier, ptrs_symbols
from jaxphy.nr.grid.resources import count_ones, map_resources
from jaxphy.nr.slot.pieces import NEXT_RUN, SECOND_HOP, Pieces, starts_pusch
from pallas_kernels.shared.ldpc.code import num_message_columns
from pallas_kernels.shared.resource_map import WordMap
from pallas_kernels.shared.schedule_rules import between
from pallas_kernels.shared.schedule_table import Columns


class Contents(NamedTuple):
    blocks: dict[str, Any]  # the columns of a `BlockTable`; without data, the sizes are 0
    word: WordMap
    control: ControlSizes | None
    lead: Any  # the coded bits that control information takes


def contents_of(xp: Any, rows: Columns, config_type: int) -> Contents:
    word, second_hop = map_words(xp, rows, config_type)
    per_prb, num_layers, mcs = (
        word.joined.data_per_prb(count_ones),
        rows.layers_per_ue,
        scheme_of(xp, rows),
    )
    size = block_size(xp, word.num_prb, per_prb - rows.overhead, num_layers, mcs)
    size = xp.where(rows.size > 0, rows.size, size)
    own_rate = mcs.rate.astype("float32") / RATE_UNIT
    rate = xp.where(rows.base_graph > 0, rate_for_graph(xp, rows.base_graph), own_rate)

    control, num_taken, width = None, 0, num_layers * mcs.modulation_order
    num_elements = word.num_data(count_ones, -1)
    if rows.has_data is not None:
        control = size_control(xp, rows, word, second_hop, mcs, _code_block_bits(xp, size, rate))
        num_taken = xp.where(rows.has_data != 0, control.taken(xp, control.shares), num_elements)
        size = xp.where(rows.has_data != 0, size, 0)
    blocks = {
        "size": size,
        "num_coded_bits": (num_elements - num_taken) * width,
        "modulation_order": mcs.modulation_order,
        "code_rate": rate,
        "num_layers": num_layers,
        "lbrm_size": rows.lbrm_size,
    }
    return Contents(blocks | transmission_columns(rows), word, control, num_taken * width)


def map_words(xp: Any, rows: Columns, config_type: int) -> tuple[WordMap, Any]:
    """Also return the set of each second hop's symbols."""
    own = map_resources(rows, config_type)
    first_prb = second_hop = 0 * own.num_prb
    if rows.continues is not None:
        pieces = Pieces.of(xp, rows)
        is_run, is_hop = (pieces.continues == kind for kind in (NEXT_RUN, SECOND_HOP))
        first_prb = xp.where(is_run, pieces.total(xp, own.num_prb, only_earlier=True), 0)
        second_hop = pieces.total(xp, xp.where(is_hop, own.symbols, 0))
        own = own._replace(
            num_prb=pieces.total(xp, xp.where(is_hop, 0, own.num_prb)),
            symbols=pieces.total(xp, xp.where(is_run, 0, own.symbols)),
            dmrs_symbols=pieces.total(xp, xp.where(is_run, 0, own.dmrs_symbols)),
        )
    word = WordMap(*(x[..., None] for x in (*own, first_prb, *[0 * first_prb] * 4)))
    if rows.ptrs_time_density is not None:
        port = ptrs_ports(xp, rows)
        word = word._replace(
            ptrs_symbols=ptrs_symbols(xp, word.symbols, word.dmrs_symbols, rows.ptrs_time_density),
            ptrs_shift=rows.ptrs_frequency_density >> 1 & 3,
            ptrs_prb=ptrs_prb(xp, word.num_prb, rows.ptrs_frequency_density, rows.rnti),
            ptrs_subcarrier=ptrs_subcarrier(xp, config_type, port, rows.ptrs_re_offset),
        )
    return word, second_hop[..., None]


def first_of_ues(xp: Any, counts: Any) -> Any:
    """Where each UE's layers or antenna ports begin among its group's."""
    return xp.cumsum(counts, axis=-1, dtype="int32") - counts


def ptrs_ports(xp: Any, rows: Columns) -> Any:
    first = xp.clip(first_of_ues(xp, rows.layers_per_ue), 0, rows.ports.shape[-1] - 1)
    of_first = xp.take_along_axis(rows.ports, first, axis=-1)
    return xp.where(rows.ptrs_port == FIRST_LAYER, of_first, rows.ptrs_port)


def scheme_of(xp: Any, rows: Columns) -> Scheme:
    precoded = rows.transform_precoding[..., None]
    return look_up_mcs(xp, rows.mcs, rows.mcs_table, precoded, rows.pi2_bpsk)


def has_ue(rows: Columns) -> Any:
    """Each UE counts in the first row of its PUSCH."""
    return (rows.layers_per_ue != 0) & starts_pusch(rows)[..., None]


def claimed_sizes(xp: Any, rows: Columns, sizes: Any) -> Any:
    """0 where there is no UE, or no block could have the size. Other faults leave it as it is."""
    return xp.where(has_ue(rows) & between(sizes, 1, MAX_BITS), sizes, 0)


def transmission_columns(rows: Columns) -> dict[str, Any]:
    """Those that change no size."""
    return {
        "rnti": rows.rnti,
        "n_id": rows.data_n_id,
        "rv": rows.rv,
        "process": rows.process,
        "retransmission": rows.retransmission == 1,
    }


def _code_block_bits(xp: Any, size: Any, code_rate: Any) -> Any:
    base_graph = choose_base_graph(xp, size, code_rate)
    segments = segment(xp, xp.clip(size, 1, MAX_BITS), base_graph)
    return segments.num_code_blocks * num_message_columns(base_graph) * segments.lifting_size
