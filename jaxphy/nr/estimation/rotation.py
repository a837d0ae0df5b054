"""Each UE's frequency offset, in turns per symbol, from its estimates at the DM-RS positions.

The turn between two positions is known only up to whole turns. Where the gaps between positions
differ, a wrong number of turns leaves a bend in the phase, which fading seldom imitates.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor, turns_of
from jaxphy.nr.grid.group import UeGroup, layers_of_ues, sum_over_ues

_DEPARTURES = np.linspace(-0.3, 0.3, 121, dtype=np.float32)  # ±8.4 kHz at 30 kHz
_USUAL_DEPARTURE = 0.03  # Larger ones are less likely.
# In log odds, where 7 kHz costs 8.5. A jump fits any phase, which gains a little with each value.
_COST_OF_JUMP, _COST_FOR_EACH_VALUE = 12.0, 1.2
_LEAST_JUMP = 0.005  # as a misfit. The leakage of a true offset bends the phase nearly this much.
_DOPPLERS = np.geomspace(0.004, 0.064, 5)
_NOISES = np.geomspace(1e-4, 10, 11)  # in the estimates, against the channel's power


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def measure_rotation(
    h: Complex64[Array, "antenna layer position subcarrier"],
    group: UeGroup,
    expected: Float32[Array, " ue"],
) -> Float32[Array, " ue"]:
    """Of the offsets that fit, take the likeliest about `expected`. One position shows none."""
    positions = group.dmrs.positions
    if len(positions) == 1:
        return expected
    gaps = np.diff(positions).astype(np.float32)
    correlation = correlate_positions(h, group)
    if len(set(gaps)) > 1:
        # Independent values in a UE's estimate. More PRBs of a flat channel add only noise.
        count = (
            len(h) * min(1 + group.num_prb / 4, 2) * jnp.array(layers_of_ues(group), jnp.float32)
        )
        choose = functools.partial(_likely_departure, positions)
        expected += lax.stop_gradient(jax.vmap(choose)(correlation, expected, count))
    steps = jnp.diagonal(correlation, -1, axis1=1, axis2=2)
    return expected + jnp.mean(turns_of(steps * phasor(-expected[:, None] * gaps)) / gaps, axis=1)


def correlate_positions(h: Array, group: UeGroup) -> Complex64[Array, "ue position position"]:
    products = h[:, :, :, None] * h[:, :, None].conj()
    return sum_over_ues(products.mean(axis=(0, 4)), group)


def _likely_departure(
    positions: tuple[int, ...], correlation: Array, expected: Array, count: Array
) -> Array:
    """Weigh each by the likelihood of its best Doppler shift and noise, at any power."""
    inverses, log_determinants = _covariances(positions)
    power = jnp.trace(correlation).real
    lags = np.subtract.outer(positions, positions).astype(np.float32)
    correlation /= jnp.where(power > 0, power, 1)
    turned = correlation * phasor(-(expected + _DEPARTURES)[:, None, None] * lags)
    # The last candidate is in tune, but its phase has jumped, as an amplifier can make it do.
    jumped = abs(correlation) + _LEAST_JUMP / len(positions) * np.eye(
        len(positions), dtype=np.float32
    )
    at_rest = jnp.concatenate([turned.real, jumped[None]])
    misfit = jnp.einsum("dpq,hpq->dh", at_rest, inverses, precision="highest")
    cost = log_determinants + len(positions) * jnp.log(jnp.maximum(misfit, 1e-6))
    of_offsets = 2 * np.log1p((_DEPARTURES / _USUAL_DEPARTURE) ** 2)
    prior = jnp.append(of_offsets, _COST_OF_JUMP + _COST_FOR_EACH_VALUE * count)
    return jnp.pad(_DEPARTURES, (0, 1))[jnp.argmin(count * cost.min(axis=1) + prior)]


@functools.cache
def _covariances(positions: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The inverse and the log determinant for each pair of a Doppler shift and a noise level."""
    lags = np.subtract.outer(positions, positions)
    fading = scipy.special.j0(2 * math.pi * _DOPPLERS[:, None, None, None] * lags)
    covariances = (fading + _NOISES[:, None, None] * np.eye(len(lags))).reshape(-1, *lags.shape)
    inverses, log_determinants = np.linalg.inv(covariances), np.linalg.slogdet(covariances)[1]
    return inverses.astype(np.float32), log_determinants.astype(np.float32)
