"""How an allocation is cut up: into precoding groups, or into windows if it has too many paths."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32

from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.coding.packed import take
from jaxphy.nr.estimation.tiling import precoding_groups
from pallas_kernels.shared.sizes import ceil_div

WINDOW_PRB = 56  # The taps can cover any channel on so many.
_MIN_OVERLAP = 1  # PRBs. A filter is at its worst on the edge of its window.
_LEARNING_PRB = 4000  # of each UE, summed over its snapshots: more would teach little
_LEAST_SIGNAL = 0.05  # of an antenna's power, which the noise is not known well enough to show


def cut(whole: Observation, num_prb: int, prg_size: int | None) -> list[Observation]:
    """Blocks of one width share their filters. Only a short last one has another."""
    if prg_size is None:
        return [whole]
    kinds, start, per_prb = [], 0, whole.comb.pilots_per_prb
    for width, count in precoding_groups(num_prb, prg_size):
        pilots = slice(start, start := start + per_prb * width * count)
        sent, heard = (
            x[..., pilots].reshape(*x.shape[:-2], count, -1) for x in (whole.sent, whole.heard)
        )
        kinds.append(
            whole.replace(sent=sent, heard=heard, num_prb=jnp.int32(width), fewest_prb=width)
        )
    return kinds


def sample(observation: Observation, noise_var: Array) -> tuple[Observation, Array]:
    """Enough antennas to infer from, spread over the array by the signal that they hear.

    Also return the mean signal of all, against theirs.
    """
    num_layers, num_blocks = observation.sent.shape[2:4]
    wanted = ceil_div(_LEARNING_PRB, num_layers * num_blocks * observation.room)
    if wanted >= observation.num_antennas:
        return observation, jnp.float32(1)
    powers = observation.energy(observation.heard).sum(axis=1)
    powers *= observation.num_live / observation.num_values
    signal = jnp.maximum(powers - noise_var, _LEAST_SIGNAL * powers) + 1e-9 * observation.live
    ends = jnp.cumsum(signal)
    marks = (np.arange(wanted, dtype=np.float32)[:, None] + 0.5) / wanted * ends[-1]
    chosen = (ends[:-1] < marks).sum(axis=1, dtype=jnp.int32)
    # A strong antenna may be hit again, and counts once.
    live = jnp.diff(chosen, prepend=-1) > 0
    heard = take(observation.heard, slice(None), slice(None), chosen) * live[:, None, None]
    ratios = take(observation.noise_ratios, chosen)
    sampled = observation.replace(heard=heard, noise_ratios=ratios).with_live(live)
    return sampled, observation.live_mean(signal) / sampled.live_mean(take(signal, chosen))


def count_windows(num_prb: Array | int) -> Array | int:
    return ceil_div(num_prb - _MIN_OVERLAP + (num_prb == 1), WINDOW_PRB - _MIN_OVERLAP)


def fewest_windows(whole: Observation) -> Int32[Array, ""]:
    if whole.prg_size is None:
        return jnp.int32(1)
    return ceil_div(whole.num_prb, jnp.where(whole.prg_size > 0, whole.prg_size, whole.num_prb))


def window(whole: Observation, index: Array | int, count: Array) -> Observation:
    """One of `count` evenly spaced windows that cover the block."""
    width = ceil_div(whole.num_prb + _MIN_OVERLAP * (count - 1), count)
    first = index * (whole.num_prb - width) // jnp.maximum(count - 1, 1)
    if (size := whole.prg_size) is not None:
        first = jnp.where(size > 0, index * size, first)
        width = jnp.where(size > 0, jnp.minimum(size, whole.num_prb - first), width)
    return whole.replace(first_prb=first, num_prb=width)
