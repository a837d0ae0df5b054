"""A transport block's sizes, and its division into code blocks (TS 38.212 §6.2)."""

import dataclasses
import functools
from typing import Any, Self

import jax
import numpy as np

from jaxphy._core import checks
from jaxphy.nr.coding.segmentation import (
    MAX_BITS,
    MIN_LBRM_SIZE,
    Segments,
    choose_base_graph,
    rate_for_graph,
    segment,
)
from jaxphy.nr.coding.sizes import (
    MAX_MCS,
    MCS_TABLES,
    RATE_UNIT,
    McsTable,
    Scheme,
    block_size,
    look_up_mcs,
)
from jaxphy.nr.grid.numerology import (
    MAX_LAYERS_PER_UE,
    MAX_PRB,
    SUBCARRIERS_PER_PRB,
    SYMBOLS_PER_SLOT,
    check_modulation_order,
)
from pallas_kernels.shared.ldpc.code import num_message_columns, soft_length


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class TransportBlock:
    """The sizes of one UE's transport block. It is static; a `BlockTable` holds them as data.

    Attributes:
        size: Its bits, without a CRC.
        num_coded_bits: The bits that the allocation carries, over all layers.
        modulation_order: Bits in a symbol: 1, 2, 4, 6 or 8.
        code_rate: The target rate of the MCS. It only picks the base graph, so a retransmission
            keeps that of the first transmission.
        num_layers: 1 to 4.
        lbrm_size: TBS_LBRM, which limits the circular buffers (§5.4.2.1); None for no limit.

    >>> block = TransportBlock.from_mcs(16, num_prb=273, num_layers=4)
    >>> block.size, block.num_code_blocks, block.lifting_size
    (401640, 48, 384)
    """

    size: int
    num_coded_bits: int
    modulation_order: int
    code_rate: float
    num_layers: int
    lbrm_size: int | None

    def __init__(
        self,
        size: int,
        num_coded_bits: int,
        modulation_order: int,
        code_rate: float,
        num_layers: int = 1,
        lbrm_size: int | None = None,
    ) -> None:
        rate = checks.host_array("code_rate", code_rate, "iuf")
        if rate.ndim or not 0 < rate < 1:
            raise ValueError(
                f"code_rate must be between 0 and 1, such as 449 / 1024, got {code_rate!r}"
            )
        size = checks.static_int("size", size, 1, MAX_BITS)
        if lbrm_size is not None:
            name = "lbrm_size, the UE's largest block,"
            lbrm_size = checks.static_int(name, lbrm_size, max(size, MIN_LBRM_SIZE), MAX_BITS)
        vars(self).update(
            size=size,
            num_coded_bits=checks.static_int("num_coded_bits", num_coded_bits, 1, MAX_BITS),
            modulation_order=check_modulation_order(modulation_order),
            code_rate=float(rate),
            num_layers=checks.static_int("num_layers", num_layers, 1, MAX_LAYERS_PER_UE),
            lbrm_size=lbrm_size,
        )
        count, step = self.num_code_blocks, self.modulation_order * self.num_layers
        if spare := _segments(self).size_with_crc % count:
            raise ValueError(
                f"size {self.size} and its CRC do not divide into {count} equal code blocks; take "
                f"{self.size - spare}, or a standard size from TransportBlock.from_mcs"
            )
        if self.num_coded_bits % step or self.num_coded_bits < step * count:
            raise ValueError(
                f"num_coded_bits must be a multiple of modulation_order * num_layers = {step}, "
                f"and at least {step * count}, got {self.num_coded_bits}"
            )

    @classmethod
    def from_mcs(
        cls,
        mcs: int,
        num_prb: int,
        *,
        num_layers: int = 1,
        elements_per_prb: int = 144,
        mcs_table: McsTable = "qam64",
        transform_precoding: bool = False,
        pi2_bpsk: bool = False,
        overhead: int = 0,
        lbrm_size: int | None = None,
        size: int | None = None,
        base_graph: int | None = None,
    ) -> Self:
        """The block that TS 38.214 §6.1.4 gives. `Pusch` does this for each UE of a group.

        Args:
            mcs: The index into the table.
            num_prb: The width of the allocation.
            num_layers: The UE's layers.
            elements_per_prb: The resource elements of a PRB that carry data.
            mcs_table: "qam64", "qam256" or "qam64LowSE".
            transform_precoding: Whether to take the tables of DFT-s-OFDM.
            pi2_bpsk: With that, whether the lowest indices mean π/2-BPSK at twice the rate.
            overhead: xOverhead, the elements of a PRB that the size does not count.
            lbrm_size: For limited-buffer rate matching.
            size, base_graph: Those of the first transmission, for a retransmission. None takes
                them from the MCS, which a reserved one (29 to 31, or from 28) cannot give. A size
                needs its base graph.
        """
        precoded = checks.flag("transform_precoding", transform_precoding)
        checks.choice("mcs_table", mcs_table, MCS_TABLES)
        if checks.flag("pi2_bpsk", pi2_bpsk) and not precoded:
            raise ValueError("pi2_bpsk needs transform_precoding=True")
        indices = np.arange(MAX_MCS + 1), MCS_TABLES.index(mcs_table)
        schemes = look_up_mcs(np, *indices, int(precoded), int(pi2_bpsk))
        name, last = f"mcs of table {mcs_table!r}", int(np.count_nonzero(schemes.rate)) - 1
        mcs = checks.static_int(name, mcs, 0, MAX_MCS)
        if mcs > last and None in (size, base_graph):
            raise ValueError(
                f"{name} must be in 0..{last}, got {mcs}; a reserved mcs must be in a "
                "retransmission, with the size and base_graph of the first transmission, which "
                "Pusch.resend fills in"
            )
        if size is not None and base_graph is None:
            raise ValueError(
                f"size {size!r} needs the base_graph of the block's first transmission, which this "
                "mcs does not tell; pass it, or use Pusch.resend, which fills in both"
            )
        scheme = Scheme(*(int(column[mcs]) for column in schemes))
        num_prb = checks.static_int("num_prb", num_prb, 1, MAX_PRB)
        num_layers = checks.static_int("num_layers", num_layers, 1, MAX_LAYERS_PER_UE)
        most = SUBCARRIERS_PER_PRB * SYMBOLS_PER_SLOT
        elements = checks.static_int("elements_per_prb", elements_per_prb, 1, most)
        counted = elements - checks.static_int("overhead", overhead, 0, elements - 1)
        if size is None:
            size = int(block_size(np, num_prb, counted, num_layers, scheme))
        order, rate = scheme.modulation_order, scheme.rate / RATE_UNIT
        if base_graph is not None:
            rate = float(rate_for_graph(np, checks.static_int("base_graph", base_graph, 1, 2)))
        num_coded_bits = num_prb * elements * order * num_layers
        block = cls(size, num_coded_bits, order, rate, num_layers, lbrm_size)
        if base_graph not in (None, block.base_graph):
            raise ValueError(f"a block of {size} bits has base_graph 2, got {base_graph}")
        return block

    @property
    def base_graph(self) -> int:
        return int(choose_base_graph(np, self.size, self.code_rate))

    @property
    def num_code_blocks(self) -> int:
        return _segments(self).num_code_blocks

    @property
    def lifting_size(self) -> int:
        return _segments(self).lifting_size

    @property
    def num_filler_bits(self) -> int:
        """The zeros that fill up each code block, and are never sent."""
        whole = num_message_columns(self.base_graph) * self.lifting_size
        return whole - _segments(self).message_length

    @property
    def code_block_lengths(self) -> tuple[int, ...]:
        """How many of the coded bits each code block gets."""
        count, step = self.num_code_blocks, self.modulation_order * self.num_layers
        share, spare = divmod(self.num_coded_bits // step, count)
        return (step * share,) * (count - spare) + (step * (share + 1),) * spare

    @property
    def soft_buffer_shape(self) -> tuple[int, int]:
        """The code blocks, and the length of the circular buffer of each."""
        return self.num_code_blocks, soft_length(self.base_graph, self.lifting_size)

    def replace(self, **changes: Any) -> "TransportBlock":
        """Return a copy with some fields changed, checked like a new one."""
        return dataclasses.replace(self, **changes)


@functools.lru_cache(maxsize=1024)
def _segments(block: TransportBlock) -> Segments:
    return Segments(*map(int, segment(np, block.size, block.base_graph)))


def check_block(block: Any) -> None:
    checks.instance("block", block, TransportBlock, "build one with nr.TransportBlock.from_mcs")
