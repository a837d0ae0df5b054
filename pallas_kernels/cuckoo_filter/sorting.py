"""Put a large batch roughly in order of bucket, so that the table is worked through the L2 cache.

Each tile of keys is sorted by itself. As buckets are uniformly random, the k-th run of every tile
falls in about the same hundredth of the table, and these runs are written side by side. That takes
one pass, and no count of the whole batch. The order affects speed alone.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.cuckoo_filter.memory import Entries, RawKeys, Source, for_lanes, own_index
from pallas_kernels.shared.cuckoo.layout import KeyWords, Layout
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, LANES_PER_WARP, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

_KEYS_PER_LANE = 16
_TILE = _KEYS_PER_LANE * LANES_PER_BLOCK
_RUN = 32
_NUM_REGIONS = LANES_PER_BLOCK

# Measured on an H100, whose L2 cache has 50 MB.
_LARGEST_CACHED_TABLE = 48 * 2**20
_MOST_TABLE_BYTES_PER_KEY = 64


def arrange(layout: Layout, words: KeyWords, *, restorable: bool) -> tuple[Source, Array | None]:
    """Sort the keys if that pays. If so and `restorable`, also return where each one went."""
    keys = RawKeys(*words)
    table_bytes = 4 * layout.num_buckets * layout.words_per_bucket
    if not _LARGEST_CACHED_TABLE < table_bytes <= _MOST_TABLE_BYTES_PER_KEY * keys.size:
        return keys, None
    num_tiles = ceil_div(keys.size, _TILE)
    places = [jax.ShapeDtypeStruct((num_tiles * _TILE,), jnp.int32)] if restorable else []

    def start(batch: Shape, keys: RawKeys) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_sort_tile, for_lanes(layout), num_tiles),
            [keys],
            [Entries.buffer(num_tiles * _TILE), *places],
            batch=batch,
            num_blocks=num_tiles,
            shared=[jax.ShapeDtypeStruct((_NUM_REGIONS,), jnp.int32), Entries.buffer(_TILE)],
            name="sort_keys",
        )

    pairs, *found = batchable(start)(keys)
    return Entries(pairs), found[0][: keys.size] if found else None


def restore(results: Array, places: Array | None) -> Array:
    """Undo `arrange`."""
    if places is None:
        return results
    return results.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _sort_tile(layout: Layout, num_tiles: int, tile: Array, keys: RawKeys, *refs: Any) -> None:
    pairs, *places, counts, staging = refs
    lane, index = lanes.lane_index(), own_index(tile, _KEYS_PER_LANE)
    lanes.scatter(counts, lane, jnp.int32(0))
    entry = keys.read(layout, index)
    region = layout.below((_NUM_REGIONS << 32) // layout.num_buckets, entry.bucket.astype("uint32"))
    # Padding is spread evenly, or it would push the tile's keys out of step with other tiles'.
    region = jnp.where(entry.exists, region, (lane + 37 * (index >> 7)) & (_NUM_REGIONS - 1))
    lanes.barrier()
    rank = lanes.fetch_add(counts, region, 1)
    _counts_to_starts(counts)
    rank += lanes.gather(counts, region)
    Entries(staging).write(rank, entry)

    def place_of(rank: Array) -> Array:
        within = rank & (_RUN - 1)
        return (rank - within) * num_tiles + tile * _RUN + within

    for ref in places:
        lanes.scatter(ref, index, place_of(rank))
    lanes.barrier()
    rank = index & (_TILE - 1)
    Entries(pairs).write(place_of(rank), Entries(staging).read(layout, rank))


def _counts_to_starts(counts: Any) -> None:
    """Every warp sums all the counts, four to a lane, and the first writes the result."""
    per_lane = _NUM_REGIONS // LANES_PER_WARP
    first = per_lane * lanes.lane_in_warp()
    lanes.barrier()
    own = lanes.gather_vector(counts, first, per_lane)
    starts = [lanes.warp_sum_before(sum(own[1:], own[0]))]
    for count in own[:-1]:
        starts.append(starts[-1] + count)
    lanes.barrier()
    lanes.scatter_vector(counts, first, starts, lanes.warp_index() == 0)
    lanes.barrier()
