"""What control information a UE sends on its PUSCH."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxphy._core import checks
from jaxphy.nr.coding.rules import Rule, in_range, one_of, require
from jaxphy.nr.control.codes import MAX_CONTROL_BITS
from pallas_kernels.shared.schedule_rules import between

PARTS = ("ack", "csi1", "csi2")
BETA_UNIT, ALPHA_UNIT = 8, 20
# A table holds these columns as integers: their values times the unit.
UNITS = {f"beta_{part}": BETA_UNIT for part in PARTS} | {"alpha": ALPHA_UNIT}
_MAX_BETA = 126
_ALPHAS = (0.5, 0.65, 0.8, 1)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Uci:
    """The sizes of a UE's uplink control information (TS 38.212 §6.3.2.4). Static.

    Attributes:
        num_ack_bits, num_csi1_bits, num_csi2_bits: HARQ-ACK and the two parts of a CSI report,
            each 0 to 1706. Part 2 needs part 1.
        beta_ack, beta_csi1, beta_csi2: How many times lower than the data's each part's code rate
            is. These are the values of TS 38.213 Tables 9.3-1 and -2, and not their indices.
            `beta_ack` also moves the CSI if there is no ACK, as elements stay reserved for one.
        alpha: The share of the allocation that they may take at most: 0.5, 0.65, 0.8 or 1.
    """

    num_ack_bits: int = 0
    num_csi1_bits: int = 0
    num_csi2_bits: int = 0
    beta_ack: float = 20.0
    beta_csi1: float = 6.25
    beta_csi2: float = 6.25
    alpha: float = 1.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in UNITS:
                vars(self)[name] = checks.static_real(name, value, 0, _MAX_BETA)
            else:
                vars(self)[name] = checks.static_int(name, value, 0, MAX_CONTROL_BITS)
        require(uci_rules(uci_columns(self)), **vars(self))

    def replace(self, **changes: Any) -> "Uci":
        """Return a copy with some fields changed, checked like a new one."""
        return dataclasses.replace(self, **changes)


def uci_columns(uci: Uci) -> dict[str, int]:
    return {n: int(in_units(np, n, x)) if n in UNITS else x for n, x in vars(uci).items()}


def in_units(xp: Any, name: str, value: Any) -> Any:
    """int32, or −1 for a value that is no whole number of its column's units."""
    scaled = xp.clip(xp.nan_to_num(value), -1, 2 * _MAX_BETA) * UNITS[name]
    return xp.where(abs(scaled - xp.rint(scaled)) < 1e-3, xp.rint(scaled), -1).astype("int32")


def from_units(columns: dict[str, Any]) -> dict[str, Any]:
    return {n: x.astype("float32") / UNITS[n] if n in UNITS else x for n, x in columns.items()}


def uci_rules(columns: dict[str, Any]) -> list[Rule]:
    """`columns` are in their units."""
    counts = {f"num_{part}_bits": columns[f"num_{part}_bits"] for part in PARTS}
    is_alpha, _ = one_of("alpha", columns["alpha"], [round(ALPHA_UNIT * x) for x in _ALPHAS])
    offsets = [
        (
            between(columns[name], BETA_UNIT, BETA_UNIT * _MAX_BETA),
            f"{name} must be a multiple of 1/8 in 1..{_MAX_BETA}, such as 6.25",
        )
        for name in (f"beta_{part}" for part in PARTS)
    ]
    return [
        *(in_range(name, count, 0, MAX_CONTROL_BITS) for name, count in counts.items()),
        (
            (counts["num_csi1_bits"] > 0) | (counts["num_csi2_bits"] == 0),
            "CSI part 2 needs part 1, but num_csi1_bits is 0 and num_csi2_bits is {num_csi2_bits}",
        ),
        *offsets,
        (is_alpha, "alpha must be 0.5, 0.65, 0.8 or 1"),
    ]
