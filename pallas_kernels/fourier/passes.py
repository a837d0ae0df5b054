"""Where a Stockham FFT's values are: which lane holds them in each pass, and how they move on.

A team of adjacent lanes takes one transform. In a pass each lane holds `[radix, round]` values,
and joins `radix` spectra of length `span` into one. Input and output are both in natural order.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.sizes import (
    LANES_PER_BLOCK,
    LANES_PER_WARP,
    WARPS_PER_BLOCK,
    ceil_div,
    next_power_of_two,
)

# On an H100, 32 values in a pass are no faster for 4096 samples, and slower for fewer.
_RADIX = 16
_MAX_LAST_RADIX = 24


class Team(NamedTuple):
    num_lanes: int  # a power of two

    @property
    def per_block(self) -> int:
        return LANES_PER_BLOCK // self.num_lanes

    def member(self) -> Array:
        return lanes.lane_index() & (self.num_lanes - 1)

    def in_block(self) -> Array:
        return lanes.lane_index() >> (self.num_lanes.bit_length() - 1)

    def transform(self, block: Array, count: int) -> tuple[Array, Array]:
        """Each lane's transform, and whether that exists. Spare teams repeat the last one."""
        index = block * self.per_block + self.in_block()
        return jnp.minimum(index, count - 1), index < count

    def reduce(
        self, combine: Callable[[Array, Array], Array], value: Array, scratch: Any, turn: int
    ) -> Array:
        """Combine over the team. `scratch` is `[turn, warp]`, and each turn serves one call."""
        value = lanes.warp_reduce(combine, value, self.num_lanes)
        num_warps = self.num_lanes // LANES_PER_WARP
        if num_warps <= 1:
            return value
        start = turn * WARPS_PER_BLOCK
        lanes.scatter(scratch, start + lanes.warp_index(), value, lanes.lane_in_warp() == 0)
        lanes.barrier()
        value = lanes.gather(scratch, start + (lanes.warp_index() ^ (self.member() % num_warps)))
        return lanes.warp_reduce(combine, value, num_warps)


class Pass(NamedTuple):
    team: Team
    size: int
    span: int  # a power of two
    radix: int

    @property
    def num_groups(self) -> int:
        return self.size // self.radix

    @property
    def num_rounds(self) -> int:
        return ceil_div(self.num_groups, self.team.num_lanes)

    def group(self) -> Array:
        """`[round]`: the first of a group's inputs, which are `num_groups` apart."""
        group = self._group()
        return jnp.minimum(group, self.num_groups - 1) if self._has_spare_lanes else group

    def frequency(self) -> Array:
        """`[round]`: the bin that a group takes from each of the short spectra."""
        return self.group() & (self.span - 1)

    def first_output(self) -> Array:
        """`[round]`: the first of a group's outputs, which are `span` apart."""
        return (self.group() - self.frequency()) * self.radix + self.frequency()

    def series(self, first: Array, step: int) -> Array:
        return first + step * lanes.iota((self.radix, self.num_rounds))

    def is_active(self) -> Array | None:
        return self._group() < self.num_groups if self._has_spare_lanes else None

    def _group(self) -> Array:
        return self.team.member() + self.team.num_lanes * lanes.iota((self.num_rounds,))

    @property
    def _has_spare_lanes(self) -> bool:
        return self.num_groups % self.team.num_lanes != 0


class Plan(NamedTuple):
    team: Team
    radices: tuple[int, ...]  # powers of two, but for the last

    @classmethod
    def of(cls, size: int) -> "Plan":
        radices, rest = [], size
        while rest > _MAX_LAST_RADIX and rest % 2 == 0:
            radices.append(math.gcd(rest, _RADIX))
            rest //= radices[-1]
        num_lanes = min(ceil_div(next_power_of_two(size), _RADIX), LANES_PER_BLOCK)
        return cls(Team(num_lanes), (*radices, rest))

    @property
    def size(self) -> int:
        return math.prod(self.radices)

    @property
    def passes(self) -> list[Pass]:
        return [
            Pass(self.team, self.size, math.prod(self.radices[:index]), radix)
            for index, radix in enumerate(self.radices)
        ]

    def staging(self, dtype: Any) -> jax.ShapeDtypeStruct:
        """The shared memory for `hand_over`, of complex64 or of int16 pairs."""
        length = self.team.per_block * self._padded(self.size)
        return jax.ShapeDtypeStruct((length if dtype == jnp.complex64 else 2 * length,), dtype)

    def hand_over(self, staging: Any, values: Complex, done: Pass, following: Pass) -> Complex:
        """Give one pass's outputs to the lanes that take them in the next."""
        start = self.team.in_block() * self._padded(self.size)
        if done.span > 1:
            lanes.barrier()  # Others may still be reading the last hand-over.
        targets = done.series(start + self._padded(done.first_output()), self._padded(done.span))
        lanes.store_complex(staging, targets, [values], done.is_active())
        lanes.barrier()
        first = start + self._padded(following.group())
        return lanes.load_complex(
            staging, following.series(first, self._padded(following.num_groups))
        )

    def _padded(self, index: Any) -> Any:
        # Without these gaps, the first pass's lanes would all write to one bank.
        return index + (index >> (self.radices[0].bit_length() - 1))
