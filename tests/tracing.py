"""Ways to trace the same programs sooner, for the processes of the tests."""

import atexit
import gc
import time

import jax
import psutil

# What reaches into JAX is written for this version. The others run as they are.
KNOWN_JAX = (0, 11, 2)
MOST_BYTES = 7 * 2**30
_last_forgotten = time.monotonic()


def collect_garbage_seldom():
    """Tracing makes millions of objects, and JAX keeps most. Only new ones are worth a visit."""
    gc.freeze()
    gc.set_threshold(1_000_000, 100, 100)
    atexit.register(gc.freeze)


def forget_traces_if_large():
    """Left alone, a worker keeps over 10 GB of programs by the end of a thorough run."""
    global _last_forgotten
    # An allocator may keep the memory, and then every test would start from nothing.
    is_due = time.monotonic() - _last_forgotten > 600
    if is_due and psutil.Process().memory_info().rss > MOST_BYTES:
        _last_forgotten = time.monotonic()
        jax.clear_caches()
        gc.collect()


def remember_more_traces():
    """JAX's caches hold 2,048 entries, and one receiver fills them several times."""
    from jax._src import pjit, util
    from jax._src.interpreters import batching, partial_eval

    def abstract_eval(primitive, *types, **parameters):
        return primitive.abstract_eval(*types, **parameters)

    size = 2**16
    partial_eval._cached_abstract_eval = util.multi_weakref_lru_cache(abstract_eval, maxsize=size)
    cached = util.weakref_lru_cache(maxsize=size)
    pjit._infer_params_cached = cached(lambda *_: pjit.InferParamsCacheEntry())
    batching._batch_jaxpr2 = cached(batching._batch_jaxpr2)


def batch_bodies_once():
    """`vmap` traces a loop or a branch to learn which results get an axis, and then again."""
    from jax._src import util
    from jax._src.interpreters import batching

    batch, earlier = batching._batch_jaxpr_axes, util.weakref_lru_cache(lambda *_: [])

    def is_same(wanted, asked, is_batched):
        left_open = asked is batching.zero_if_mapped
        return wanted == asked or (left_open and wanted == (0 if is_batched else None))

    def batch_once(jaxpr, axis, in_axes, out_axes):
        known = earlier(jaxpr, axis, in_axes)
        for asked, (batched, flags) in known:
            if len(asked) == len(out_axes) and all(map(is_same, out_axes, asked, flags)):
                return batched, flags
        result = batch(jaxpr, axis, in_axes, out_axes)
        known.append((out_axes, result))
        return result

    batch_once.own = batch
    batching._batch_jaxpr_axes = batch_once


def reuse_traces():
    if jax.__version_info__ == KNOWN_JAX:
        remember_more_traces()
        batch_bodies_once()
