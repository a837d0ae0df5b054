"""Moving what a level holds into another with as many buckets. No key is needed for that."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxphy._core.dispatch import Implementation
from jaxphy.cuckoo import single
from jaxphy.cuckoo.level import Level
from jaxphy.cuckoo.xla import stashing
from pallas_kernels.shared.cuckoo import packed
from pallas_kernels.shared.cuckoo.layout import AWAY, Entry
from pallas_kernels.shared.cuckoo.stash import FIRST_HOME, WORDS_PER_CELL

_SLOTS_AT_A_TIME = 2**23  # Their buckets stay in a GPU's cache.


def pour(implementation: Implementation, source: Level, target: Level) -> tuple[Level, Array]:
    """Add all but the overflow set to `target`, which is used up. Also count what did not fit."""
    target, num_lost = _pour_stash(source, target)
    num_buckets = source.layout.num_buckets
    step = min(_SLOTS_AT_A_TIME // source.bucket_size, num_buckets)
    for start in range(0, num_buckets, step):
        target, more = single.insert(implementation, target, _homes(source, start, step))
        num_lost += more
    return target, num_lost


def restashed(level: Level, num_cells: int) -> Level:
    """With its stash built anew, in cells of which at most half will be used."""
    blank = level.replace(
        stash=jnp.zeros((num_cells, WORDS_PER_CELL), jnp.uint32),
        num_claimed=jnp.zeros_like(level.num_claimed),
        has_spilled=level.num_overflowed > 0,
    )
    return _add_stash(level, blank)[0].replace(num_stored=level.num_stored)


def _add_stash(source: Level, target: Level) -> tuple[Level, Array]:
    home, tag, copies = jnp.unstack(source.stash, axis=1)
    homes = Entry((home - FIRST_HOME).astype(jnp.int32), tag).only_if(copies > 0)
    stash, added, num_claimed = stashing.add(target.layout, target.stash, homes, True, copies)
    return target.replace(
        stash=stash,
        num_stored=target.num_stored + copies.sum(dtype=jnp.int32),
        num_claimed=target.num_claimed + num_claimed,
        has_spilled=target.has_spilled | (num_claimed > 0),
    ), (homes.exists & ~added).sum(dtype=jnp.int32)


_pour_stash = jax.jit(_add_stash, donate_argnums=1)


@functools.partial(jax.jit, static_argnums=2)
def _homes(level: Level, start: int, num_buckets: int) -> Entry:
    """The entries at home of the tags in some buckets. Neighbours are of different buckets."""
    layout = level.layout
    first = jnp.minimum(start, layout.num_buckets - num_buckets).astype(jnp.int32)
    words = lax.dynamic_slice_in_dim(level.words, first, num_buckets).T
    shifts = range(0, 32, layout.tag_bits)
    tags = jnp.concatenate([words >> shift & packed.slot_mask(layout.tag_bits) for shift in shifts])
    buckets = jnp.broadcast_to(first + jnp.arange(num_buckets, dtype=jnp.int32), tags.shape)
    homes = layout.at_home(Entry(buckets, tags)).only_if((tags > AWAY) & (buckets >= start))
    return jax.tree.map(jnp.ravel, homes)
