"""The blocks of PRBs that are filtered one by one, which keeps the cost linear in the width."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxphy.nr.estimation.tiling import precoding_groups
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.sizes import ceil_div

_MAX_PRB = 56
_MIN_OVERLAP = 1  # PRBs. A filter is at its worst on the edge of its block.
_LEARNING_PRB = 800  # of each UE, summed over its snapshots: more would teach little


class Blocks(NamedTuple):
    """Blocks of one width, which share their filters."""

    num_prb: int
    starts: tuple[int, ...]

    def sample(self, snapshots_per_block: int) -> "Blocks":
        """Enough blocks to infer from, spread over the band."""
        count = min(ceil_div(_LEARNING_PRB, snapshots_per_block * self.num_prb), len(self.starts))
        middles = (2 * np.arange(count) + 1) * len(self.starts) // (2 * count)
        return Blocks(self.num_prb, tuple(self.starts[index] for index in middles))


def overlapping(total: int, width: int, overlap: int = 0) -> tuple[int, ...]:
    """The starts of the fewest windows that cover `total`, evenly spaced."""
    count = max(ceil_div(total - overlap, width - overlap), 1)
    return tuple(np.linspace(0, total - width, count).round().astype(int).tolist())


def cut(group: UeGroup) -> list[Blocks]:
    """Cover the allocation. There is a second width only if its last precoding group is short."""
    if group.prg_size is None:
        count = max(ceil_div(group.num_prb - _MIN_OVERLAP, _MAX_PRB - _MIN_OVERLAP), 1)
        width = ceil_div(group.num_prb + _MIN_OVERLAP * (count - 1), count)
        return [Blocks(width, overlapping(group.num_prb, width, _MIN_OVERLAP * (count > 1)))]
    kinds, start = [], 0
    for width, count in precoding_groups(group.num_prb, group.prg_size):
        kinds.append(Blocks(width, tuple(range(start, start + width * count, width))))
        start += width * count
    return kinds


def join(kinds: Sequence[Blocks], values: Sequence[Array]) -> Array:
    """Join `[..., block, subcarrier]` arrays, taking each PRB from the block it is deepest in."""
    prbs, depths = [], []
    for width, starts in kinds:
        inside = np.tile(np.arange(width), len(starts))
        prbs.append(np.repeat(starts, width) + inside)
        depths.append(np.minimum(inside, width - 1 - inside))
    prb, depth = np.concatenate(prbs), np.concatenate(depths)
    order = np.lexsort((-depth, prb))
    chosen = order[np.unique(prb[order], return_index=True)[1]].astype(np.int32)

    outer = values[0].shape[:-2]
    by_prb = jnp.concatenate([x.reshape(*outer, -1, SUBCARRIERS_PER_PRB) for x in values], axis=-2)
    return jnp.take(by_prb, chosen, axis=-2, mode="clip").reshape(*outer, -1)
