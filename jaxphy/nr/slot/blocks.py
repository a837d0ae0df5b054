"""The transport block of each UE of a schedule's rows. `xp` is NumPy or `jax.numpy`."""

from typing import Any

from jaxphy.nr.coding.segmentation import MAX_BITS, rate_for_graph
from jaxphy.nr.coding.sizes import RATE_UNIT, block_size, look_up_mcs
from jaxphy.nr.grid.resources import count_ones, map_resources
from pallas_kernels.shared.schedule_rules import between
from pallas_kernels.shared.schedule_table import Columns


def block_columns(xp: Any, rows: Columns, config_type: int) -> dict[str, Any]:
    """The columns of a `BlockTable`, as `[..., group, ue]`. A wrong row gives any values."""
    per_prb = map_resources(rows, config_type).data_per_prb(count_ones)[..., None]
    num_prb, num_layers = rows.num_prb[..., None], rows.layers_per_ue
    mcs = look_up_mcs(xp, rows.mcs, rows.mcs_table, rows.transform_precoding[..., None])
    size = block_size(xp, num_prb, per_prb - rows.overhead, num_layers, mcs)
    own_rate = mcs.rate.astype("float32") / RATE_UNIT
    return {
        "size": xp.where(rows.size > 0, rows.size, size),
        "num_coded_bits": num_prb * per_prb * num_layers * mcs.modulation_order,
        "modulation_order": mcs.modulation_order,
        "code_rate": xp.where(rows.base_graph > 0, rate_for_graph(xp, rows.base_graph), own_rate),
        "num_layers": num_layers,
        "lbrm_size": rows.lbrm_size,
    } | transmission_columns(rows)


def has_ue(rows: Columns) -> Any:
    """`[..., group, ue]`."""
    return (rows.layers_per_ue != 0) & (rows.num_prb != 0)[..., None]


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
