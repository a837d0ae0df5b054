"""Which pilots a layer may send: the rules for ports, identities and transform precoding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxphy._core import checks
from jaxphy.nr.grid.dmrs import HOPPING_MODES, Dmrs, broken_rule
from jaxphy.nr.grid.numerology import MAX_LAYERS, MAX_N_ID, MAX_PRB, MAX_PUSCH_IDENTITY
from pallas_kernels.shared.schedule_rules import DFT_SIZES_MULTIPLE, pilot_labels
from pallas_kernels.shared.schedule_table import Columns

MAX_PORT = 11


def max_n_id(dmrs: Dmrs) -> int:
    return MAX_PUSCH_IDENTITY if dmrs.transform_precoding else MAX_N_ID


def repeats_pilots(dmrs: Dmrs, ports: np.ndarray, n_id: np.ndarray, n_scid: np.ndarray) -> bool:
    """Whether two layers, along the last axis, send the same sequence on the same port."""
    hopping, precoded = HOPPING_MODES.index(dmrs.hopping), int(dmrs.transform_precoding)
    row = Columns(*[None] * len(Columns._fields))._replace(
        ports=ports,
        n_id=n_id,
        n_scid=n_scid,
        hopping=hopping,
        transform_precoding=precoded,
        num_layers=1,
    )
    return bool((np.diff(np.sort(pilot_labels(np, row, layer=0))) == 0).any())


def check_ports(dmrs: Dmrs, ports: Any) -> Any:
    if isinstance(ports, Sequence) and not ports:
        raise ValueError(f"ports must list 1 to {MAX_LAYERS} layers, got none")
    checked = checks.integers("ports", ports, 0, MAX_PORT)
    checked = checked.reshape(checked.shape or (1,))
    if not 1 <= checked.shape[-1] <= MAX_LAYERS:
        raise ValueError(f"ports must list 1 to {MAX_LAYERS} layers, got {checked.shape[-1]}")
    if not checks.is_traced(checked):
        for port in np.unique(checked).tolist():
            if rule := broken_rule(dmrs, port):
                raise ValueError(f"ports cannot include port {port}: {rule}")
    return checked


def check_identity(name: str, value: Any, high: int, num_layers: int) -> Any:
    identity = checks.integers(name, value, 0, high)
    if identity.shape[-1:] not in ((), (1,), (num_layers,)):
        raise ValueError(
            f"{name} must be one value, or one for each of the {num_layers} layers on its last "
            f"axis, got shape {identity.shape}"
        )
    return identity


def check_layers_per_ue(layers_per_ue: Any, num_layers: int) -> tuple[int, ...] | None:
    if layers_per_ue is None:
        return None
    counts = checks.static_ints("layers_per_ue", layers_per_ue, 1, MAX_LAYERS)
    if sum(counts) != num_layers:
        raise ValueError(f"layers_per_ue must add up to the {num_layers} ports, got {counts}")
    return counts if len(counts) > 1 else None


def check_transform_precoding(num_prb: int, layers_per_ue: tuple[int, ...]) -> None:
    if DFT_SIZES_MULTIPLE % num_prb:
        sizes = [n for n in range(1, MAX_PRB + 1) if DFT_SIZES_MULTIPLE % n == 0]
        raise ValueError(
            f"transform precoding needs a num_prb of the form 2^a·3^b·5^c, got {num_prb}; the "
            f"nearest is {min(sizes, key=lambda size: abs(size - num_prb))}"
        )
    if max(layers_per_ue) > 1:
        raise ValueError(
            f"transform precoding allows one layer a UE, got {max(layers_per_ue)}; if each layer "
            f"is a UE, pass layers_per_ue={(1,) * sum(layers_per_ue)}"
        )
