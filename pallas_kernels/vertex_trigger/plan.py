"""How the vertex × bin histogram is cut into tiles that fit in shared memory."""

from typing import NamedTuple

from pallas_kernels import gpus
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, TILE_VERTICES, ceil_div

BUCKET_BINS = 8
_REGISTERS = 96
_WAVES_FOR_LONG_TILES = 3


class Plan(NamedTuple):
    """A hit at time `t` falls in bin `(t - flight_time) // bin_width` of a vertex."""

    bin_width: int
    max_flight_time: int
    num_bins: int
    classes: tuple[range, ...]  # of vertices; each has a best vertex of its own

    @property
    def tile_bins(self) -> int:
        """Long tiles read fewer hits twice, and short ones fill the device sooner."""
        long = 2 * LANES_PER_BLOCK
        resident = gpus.target_gpu().resident_blocks(_REGISTERS, 4 * (long + 2) * TILE_VERTICES)
        num_blocks = len(self.vertex_tiles) * (self.num_bins // long)
        return long if num_blocks >= _WAVES_FOR_LONG_TILES * resident else long // 2

    @property
    def num_time_tiles(self) -> int:
        return ceil_div(self.num_bins, self.tile_bins)

    @property
    def tile_duration(self) -> int:
        """The span of the hits that reach a tile. Its last score needs one bin more."""
        return (self.tile_bins + 1) * self.bin_width + self.max_flight_time

    @property
    def bucket_duration(self) -> int:
        return BUCKET_BINS * self.bin_width

    @property
    def bucket_stride(self) -> int:
        """From a tile's first bucket to that of the next tile."""
        return self.tile_bins // BUCKET_BINS

    @property
    def buckets_per_tile(self) -> int:
        return ceil_div(self.tile_duration, self.bucket_duration)

    @property
    def num_buckets(self) -> int:
        return (self.num_time_tiles - 1) * self.bucket_stride + self.buckets_per_tile

    @property
    def reciprocal(self) -> tuple[int, int]:
        """`(m, s)` such that `t * m >> s` is `t // bin_width` for each time in a tile's bins."""
        shift = ((self.tile_bins + 1) * self.bin_width**2).bit_length()
        return ceil_div(1 << shift, self.bin_width), shift

    @property
    def vertex_tiles(self) -> list[tuple[int, range]]:
        """The first vertex and the class of each tile. Where classes meet, each has a tile."""
        return [
            (first, members)
            for members in self.classes
            for first in range(members.start & -TILE_VERTICES, members.stop, TILE_VERTICES)
        ]

    def obstacle(self, num_hits: int, whole_histogram: bool = False) -> str | None:
        """Say why the kernel's 32-bit arithmetic cannot take this search, if it cannot."""
        if num_hits >= 2**24:
            return f"the kernel takes fewer than {2**24} hits at once, got {num_hits}"
        if self.buckets_per_tile * self.bucket_duration * self.reciprocal[0] >= 2**31:
            return f"bins of {self.bin_width} ns are too wide for the kernel"
        num_results = len(self.vertex_tiles) * self.num_time_tiles * self.tile_bins
        if num_results * (TILE_VERTICES if whole_histogram else 1) >= 2**31:
            return f"{self.num_bins} bins outgrow the kernel's 32-bit indices"
        return None
