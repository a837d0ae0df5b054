"""Words of one code side by side, as XLA decodes them: lane `z * num_words + word`.

Shifting a column of all of them is then one rotation of a run of memory, whatever the lifting size.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int32

from jaxphy.nr.coding.packed import take
from pallas_kernels.shared.ldpc.code import MAX_LIFTING_SIZE, Word, num_columns, num_message_columns


class SideBySide(NamedTuple):
    word: Word  # of each lane
    z: Int32[Array, " lane"]
    num_words: Int32[Array, ""]
    largest_graph: int  # as in `Capacities`

    @property
    def exist(self) -> Bool[Array, " lane"]:
        return self.z < self.word.lifting_size

    @property
    def columns(self) -> Int32[Array, "column 1"]:
        return jnp.arange(num_columns(self.largest_graph), dtype=jnp.int32)[:, None]

    @property
    def message_positions(self) -> Int32[Array, "column lane"]:
        return self.positions(self.columns[: num_message_columns(self.largest_graph)])

    def positions(self, columns: Int32[Array, "column 1"]) -> Int32[Array, "column lane"]:
        return columns * self.word.lifting_size[None] + self.z[None]

    def total(self, operation: str, values: Sequence[Array]) -> Sequence[Array]:
        """Combine each of some int32 over a word's lanes. For "max" none may be negative."""
        own = jnp.where(self.exist[None], jnp.stack(values), 0)
        first = jnp.arange(len(self.z), dtype=jnp.int32) - self.z * self.num_words
        if operation == "xor":  # which a scatter cannot do
            num_steps = (min(len(self.z), MAX_LIFTING_SIZE) - 1).bit_length()
            totals = lax.fori_loop(jnp.int32(0), jnp.int32(num_steps), self._fold, own)
        else:
            totals = getattr(jnp.zeros_like(own).at[:, first], operation)(own)
        return jnp.unstack(take(totals, slice(None), first))

    def _fold(self, step: Array, partial: Array) -> Array:
        padded = jnp.pad(partial, ((0, 0), (0, len(self.z))))
        return partial ^ lax.dynamic_slice_in_dim(padded, self.num_words << step, len(self.z), 1)
