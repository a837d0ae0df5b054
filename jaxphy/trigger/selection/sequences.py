"""Walks along a sequence, in a logarithmic number of passes: a GPU is slow at one step a pass."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from pallas_kernels.shared.transforms import varying_like


def keep_with_dead_time(eligible: Bool[Array, " n"], resume: Int[Array, " n"]) -> Bool[Array, " n"]:
    """Keep the first eligible entry; after keeping entry i, the first from `resume[i]` on."""
    end = len(eligible)
    index = jnp.arange(end + 1, dtype=jnp.int32)
    first_from = lax.cummin(jnp.where(jnp.append(eligible, True), index, end), reverse=True)
    successor = first_from[jnp.clip(jnp.append(resume, end), index + 1, end)]

    def double(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        kept, jump = state
        return kept.at[jnp.where(kept, jump, end + 1)].set(True, mode="drop"), jump[jump]

    start = varying_like((index == first_from[0], successor), successor)
    return lax.fori_loop(0, end.bit_length(), double, start)[0][:end]


def maximum_ahead(values: Int[Array, " n"], reach: Array, max_reach: int) -> Int[Array, " n"]:
    """The maximum of the `reach` entries after each. Values are 0 or more, and 0 past the end."""
    index = jnp.arange(len(values), dtype=jnp.int32)

    def shifted(values: Array, distance: Array | int) -> Array:
        return values.at[index + distance].get(mode="fill", fill_value=0)

    def double(level: Array, maxima: Array) -> Array:
        covered = 1 << jnp.asarray(level, jnp.int32)
        return jnp.maximum(maxima, shifted(maxima, jnp.clip(reach - covered, 0, covered)))

    start = jnp.where(reach > 0, shifted(values, 1), 0)
    return lax.fori_loop(0, max_reach.bit_length(), double, start)


def count_before(
    time: Array, fraction: Array, query: tuple[Array, Array], *, inclusive: bool = False
) -> Array:
    """How many of the sorted times, each whole and fraction, come before each query."""

    def bisect(level: Array, count: Array) -> Array:
        trial = count + (1 << (num_levels - 1 - jnp.asarray(level, jnp.int32)))
        whole, rest = (x.at[trial - 1].get(mode="clip") for x in (time, fraction))
        on_a_tie = rest <= query[1] if inclusive else rest < query[1]
        before = jnp.where(whole == query[0], on_a_tie, whole < query[0])
        return jnp.where(before & (trial <= len(time)), trial, count)

    num_levels = len(time).bit_length()
    none = varying_like(jnp.zeros(query[0].shape, jnp.int32), (time, fraction, query))
    return lax.fori_loop(0, num_levels, bisect, none) if num_levels else none
