"""The columns of a slot's rows that only some PUSCHs need: their defaults and their rules.

`xp` is NumPy or `jax.numpy`. Rules hold for `[..., group, ue]`.
"""

from typing import Any

import numpy as np

from jaxphy.nr.coding.rules import Rule, in_range
from jaxphy.nr.control.codes import ControlWords, fits
from jaxphy.nr.control.uci import PARTS, Uci, uci_columns, uci_rules
from jaxphy.nr.grid.codebook import NO_TPMI, precoders
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.ptrs import Ptrs, max_ptrs_port, ptrs_columns, ptrs_rules
from jaxphy.nr.slot.blocks import Contents, first_of_ues, ptrs_ports, scheme_of
from pallas_kernels.shared.resource_map import below
from pallas_kernels.shared.schedule_table import Columns

NO_CONTROL = {"has_data": 1} | uci_columns(Uci())
NO_PTRS = ptrs_columns(Ptrs()) | {"ptrs_time_density": 0}
NO_CODEBOOK = {"tpmi": NO_TPMI, "num_antenna_ports": 1}
UNUSED = {"continues": 0} | NO_CONTROL | NO_PTRS | {"pi2_bpsk": 0} | NO_CODEBOOK


def feature_rules(xp: Any, rows: Columns, contents: Contents, config_type: int) -> list[Rule]:
    rules = []
    if rows.pi2_bpsk is not None:
        allowed = (rows.pi2_bpsk == 0) | (rows.transform_precoding[..., None] == 1)
        rules += [in_range("pi2_bpsk", rows.pi2_bpsk, 0, 1)]
        rules += [(allowed, "pi2_bpsk needs transform precoding")]
    if rows.tpmi is not None:
        message = (
            "the codebook has no tpmi {tpmi} for {layers_per_ue} layers on num_antenna_ports="
            "{num_antenna_ports}; see TS 38.211 §6.3.1.5"
        )
        rules += [((precoders(xp, rows) != 0).any(axis=(-2, -1)), message)]
    if rows.ptrs_time_density is not None:
        in_cp_ofdm = rows.transform_precoding[..., None] == 0, "PT-RS needs CP-OFDM"
        own = [*ptrs_rules(rows._asdict()), in_cp_ofdm, _is_tied(xp, rows, config_type)]
        rules += [((rows.ptrs_time_density == 0) | holds, message) for holds, message in own]
    if rows.has_data is not None:
        rules += [in_range("has_data", rows.has_data, 0, 1), *uci_rules(rows._asdict())]
        rules += _alone_rules(xp, rows, contents) + _room_rules(xp, contents)
    return rules


def _is_tied(xp: Any, rows: Columns, config_type: int) -> Rule:
    port, first = ptrs_ports(xp, rows)[..., None], first_of_ues(xp, rows.layers_per_ue)[..., None]
    layer = np.arange(rows.ports.shape[-1], dtype=np.int32)[(None,) * (port.ndim - 1)]
    is_own = (layer >= first) & (layer < first + rows.layers_per_ue[..., None])
    sends = is_own & (rows.ports[..., None, :] == port) & (port <= max_ptrs_port(config_type))
    return sends.any(axis=-1), (
        f"PT-RS must be on one of the UE's own DM-RS ports, up to {max_ptrs_port(config_type)}; "
        "set its port"
    )


def _alone_rules(xp: Any, rows: Columns, contents: Contents) -> list[Rule]:
    """For control information without data."""
    rules = [
        (rows.num_csi1_bits > 0, "has_data=False needs a CSI report, but num_csi1_bits is 0"),
        (scheme_of(xp, rows).rate > 0, "has_data=False needs an mcs with a code rate, got {mcs}"),
        (
            contents.word.without_data == below(SUBCARRIERS_PER_PRB),
            "has_data=False would leave gaps in the DM-RS symbols; raise "
            "num_cdm_groups_without_data to all the CDM groups",
        ),
    ]
    return [((rows.has_data != 0) | holds, message) for holds, message in rules]


def _room_rules(xp: Any, contents: Contents) -> list[Rule]:
    sizes, blocks = contents.control, contents.blocks
    assert sizes
    order, placed = blocks["modulation_order"], sizes.placed(xp, contents.word)[0]
    rules = []
    for part, num_bits, share, got in zip(
        PARTS, sizes.num_padded_bits, sizes.shares, placed, strict=False
    ):
        word = ControlWords(num_bits, share * order * blocks["num_layers"], order)
        message = (
            f"num_{part}_bits={{num_{part}_bits}} do not fit the elements that they get; raise "
            f"beta_{part} or alpha, lower the mcs, or enlarge the allocation"
        )
        rules.append(((got == share) & fits(xp, word), message))
    has_room = (blocks["size"] == 0) | (blocks["num_coded_bits"] > 0)
    return [*rules, (has_room, "the control information leaves no room for data; lower alpha")]
