"""The precoding matrices of TS 38.211 §6.3.1.5, as Sionna 2.2.0 and OpenAirInterface list them.

`xp` is NumPy or `jax.numpy`, and the values are int32 arrays.
"""

import functools
from typing import Any

import numpy as np

from jaxphy._files.tables import table
from jaxphy.nr.grid.numerology import MAX_LAYERS_PER_UE
from pallas_kernels.shared.schedule_rules import between
from pallas_kernels.shared.schedule_table import Columns

NO_TPMI = -1  # in a table: each layer is an antenna port
MAX_ANTENNA_PORTS = 4
MAX_TPMI = 27
_SHAPE = (MAX_ANTENNA_PORTS + 1, MAX_LAYERS_PER_UE + 1, 2, MAX_TPMI + 1)


def precoders(xp: Any, rows: Columns) -> Any:
    """`[..., group, ue, antenna port, layer]`, padded with zeros; all zeros if there is none."""
    keys = (
        rows.num_antenna_ports,
        rows.layers_per_ue,
        rows.transform_precoding[..., None],
        rows.tpmi,
    )
    index, exists = 0, True
    for key, count in zip(keys, _SHAPE, strict=True):
        index, exists = count * index + key, exists & between(key, 0, count - 1)
    numbers, matrices = _codebook()
    number = xp.where(exists, xp.take(numbers, index, mode="clip"), 0)
    return xp.take(matrices, xp.where(rows.tpmi == NO_TPMI, 1, number), axis=0)


def count_antenna_ports(xp: Any, rows: Columns) -> Any:
    """`[..., group, ue]`."""
    layers = rows.layers_per_ue
    if rows.tpmi is None:
        return layers
    return xp.where((rows.tpmi == NO_TPMI) | (layers == 0), layers, rows.num_antenna_ports)


def coherent_layers(xp: Any, rows: Columns) -> Any:
    """`[..., group, ue]`: how many layers share an antenna port, and so could lend their power."""
    if rows.tpmi is None:
        return xp.ones_like(rows.layers_per_ue)
    entries = (precoders(xp, rows) != 0).sum(axis=(-2, -1), dtype="int32")
    shared = entries // xp.maximum(rows.num_antenna_ports, 1)
    return xp.where(rows.tpmi == NO_TPMI, 1, xp.maximum(shared, 1))


@functools.cache
def _codebook() -> tuple[np.ndarray, np.ndarray]:
    """Flat numbers by `_SHAPE`, and the matrices that they name: zeros, the identity, the rest."""
    rows = table(__package__, "tpmi")
    numbers = np.zeros(_SHAPE, np.int32)
    matrices = np.zeros((2 + len(rows), MAX_ANTENNA_PORTS, MAX_LAYERS_PER_UE), np.complex64)
    numbers[1, 1, :, 0], matrices[1] = 1, np.eye(MAX_ANTENNA_PORTS)
    for number, row in enumerate(rows, 2):
        key = tuple(int(row[x]) for x in ("antenna_ports", "layers", "transform_precoding", "tpmi"))
        entries = [list(map(complex, port.split())) for port in row["matrix"].split(";")]
        numbers[key] = number
        matrices[number, : key[0], : key[1]] = np.array(entries) / np.sqrt(
            int(row["divide_by_sqrt_of"])
        )
    return numbers.ravel(), matrices
