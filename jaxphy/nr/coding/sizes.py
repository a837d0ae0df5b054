"""Modulation and coding schemes, and the block size that they give (TS 38.214 §6.1.4).

`xp` is NumPy or `jax.numpy`, and the values are integers or int32 arrays.
"""

import functools
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from jaxphy._files.tables import table
from pallas_kernels.shared.sizes import ceil_div

McsTable = Literal["qam64", "qam256", "qam64LowSE"]
MCS_TABLES = get_args(McsTable)  # Arrays hold a table as its place here.

MAX_MCS = 31
MAX_SMALL_SIZE = 3824
RATE_UNIT = 2048  # The tables have halves of 1/1024.
_MAX_ELEMENTS_PER_PRB = 156
_NUM_WAVEFORMS = 3  # CP-OFDM, transform precoding, and that with π/2-BPSK
_BPSK_INDICES = {"qam64": [0, 1, 28], "qam64LowSE": [0, 1, 2, 3, 4, 5, 28]}


class Scheme(NamedTuple):
    modulation_order: Any
    rate: Any  # times `RATE_UNIT`; 0 for a reserved index, which is for retransmissions


def look_up_mcs(
    xp: Any, mcs: Any, mcs_table: Any, transform_precoding: Any, pi2_bpsk: Any
) -> Scheme:
    """`pi2_bpsk` needs transform precoding. It may be None for 0."""
    waveform = transform_precoding if pi2_bpsk is None else transform_precoding + pi2_bpsk
    index = (_NUM_WAVEFORMS * mcs_table + waveform) * (MAX_MCS + 1) + mcs
    return Scheme(*(xp.asarray(column).take(index, mode="clip") for column in _schemes()))


def block_size(xp: Any, num_prb: Any, elements_per_prb: Any, num_layers: Any, mcs: Scheme) -> Any:
    """The steps of §5.1.3.2, in exact arithmetic that stays within 32 bits."""
    num_elements = num_prb * xp.minimum(elements_per_prb, _MAX_ELEMENTS_PER_PRB)
    high, low = xp.divmod(num_elements * num_layers * mcs.modulation_order, RATE_UNIT)
    rest, fraction = xp.divmod(low * mcs.rate, RATE_UNIT)
    wanted = high * mcs.rate + rest

    shift = xp.maximum(3, _floor_log2(xp, wanted) - 6)
    small = xp.take(_small_sizes(), wanted >> shift << shift - 3, mode="clip")

    shift = xp.maximum(1, _floor_log2(xp, wanted - 24) - 5)
    rounded = xp.maximum(3840, wanted - 24 + (1 << shift - 1) >> shift << shift)  # Ties go up.
    usual = xp.where(rounded > 8424, ceil_div(rounded + 24, 8424), 1)
    step = 8 * xp.where(4 * mcs.rate <= RATE_UNIT, ceil_div(rounded + 24, 3816), usual)
    is_small = wanted + xp.minimum(fraction, 1) <= MAX_SMALL_SIZE
    return xp.where(is_small, small, step * ceil_div(rounded + 24, step) - 24)


def _floor_log2(xp: Any, value: Any) -> Any:
    return xp.frexp(xp.asarray(value, "float32"))[1] - 1


@functools.cache
def _schemes() -> Scheme:
    """Flat `[table, waveform, index]`."""
    schemes = np.zeros((len(MCS_TABLES), _NUM_WAVEFORMS, MAX_MCS + 1, 2), np.int32)
    # Reserved indices end each table.
    schemes[:, :, -4:, 0] = 2, 2, 4, 6
    schemes[MCS_TABLES.index("qam256"), :, -4:, 0] = 2, 4, 6, 8
    for row in table(__package__, "mcs"):
        precoded = slice(None) if row["table"] == "qam256" else int(row["transform_precoding"])
        scheme = int(row["modulation_order"]), 2 * float(row["code_rate_x1024"])
        schemes[MCS_TABLES.index(row["table"]), precoded, int(row["index"])] = scheme
    schemes[:, 2] = schemes[:, 1]
    for name, indices in _BPSK_INDICES.items():
        own = schemes[MCS_TABLES.index(name), 2]
        own[indices] = [(1, 2 * rate) for rate in own[indices, 1]]
    return Scheme(*schemes.reshape(-1, 2).T.copy())


@functools.cache
def _small_sizes() -> np.ndarray:
    """The least size that holds each multiple of 8."""
    sizes = np.array([int(row["size"]) for row in table(__package__, "small_tb_sizes")], np.int32)
    return sizes[np.searchsorted(sizes, np.arange(0, MAX_SMALL_SIZE + 1, 8))]
