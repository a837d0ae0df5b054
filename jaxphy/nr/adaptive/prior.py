"""What the antennas have in common: a covariance over them for each of a UE's taps.

It is a mix of three. Plane waves give each tap its own directions, if the slot shows an array that
they fit. Otherwise the slot's own covariance serves. Earlier slots count as far as this one agrees.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.adaptive.beams import Layout, beams_of, blurred, over_polarisations
from jaxphy.nr.adaptive.evidence import Evidence
from jaxphy.nr.adaptive.history import Matrices
from jaxphy.nr.adaptive.model import Taps
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.products import real_product
from jaxphy.nr.adaptive.wiener import Filter

# Powers are against a tap's mean over all directions. These are fitted on CDL channels.
_CAUTION = 0.6  # A beam that looks strong is partly so by chance.
_FLOOR = 0.002
_LEAKAGE = 0.3  # A beam this weak may hear no more than the others' side lobes.
_NOISE_MARGIN = 3.0

# A GPU's tensor cores round to 11 bits, and the powers are known far less well.
_roughly = functools.partial(jnp.einsum, precision="high")


class Prior(NamedTuple):
    """Over the antennas, tap k has the covariance beams·diag(powers[k])·beamsᴴ + common."""

    beams: Complex64[Array, "ue antenna beam"]
    powers: Float32[Array, "ue beam tap"]
    common: Matrices

    def times(self, taps: Taps) -> Taps:
        heard = _roughly("uad,umlabk->umldbk", self.beams.conj(), taps)
        weighted = heard * self.powers[:, None, None, :, None]
        of_beams = _roughly("uad,umldbk->umlabk", self.beams, weighted)
        return of_beams + _roughly("uac,umlcbk->umlabk", self.common, taps)


def prior_of(
    observation: Observation, lone: Filter, whitened: Taps, found: Evidence, history: Matrices
) -> Prior:
    identity = np.eye(observation.num_antennas, dtype=np.float32)
    for_beams, for_covariance, for_history = (
        x[:, None, None] for x in (found.for_beams, found.for_covariance, found.for_history)
    )
    beams, gains = beams_of(found.layout, len(identity)), jnp.sqrt(found.gains[..., None])
    heard = _roughly("uad,ulabk->uldbk", beams.conj() * found.levelling[..., None], whitened[:, 0])
    energy = observation.seats.pooled(squared_magnitude(heard).sum((1, 3)))
    powers = _powers_of_beams(beams, found.layout, energy, lone)

    own = gains * (identity + for_covariance * (found.covariance - identity)) * gains.mT
    floor = _FLOOR * jnp.maximum(for_beams, for_history) * identity
    common = (1 - for_history) * (1 - for_beams) * own + for_history * history + floor
    live = observation.live[:, None]
    return Prior(
        beams * gains * live,
        (1 - for_history) * for_beams * powers * len(identity) / beams.shape[1],
        common * (live & live.T),
    )


def _powers_of_beams(
    beams: Array, layout: Layout, energy: Float32[Array, "ue beam tap"], lone: Filter
) -> Array:
    # Taps that the pilots cannot tell apart pool their energy, by their squared correlation.
    shrinkage, freedom = lone.shrinkage[:, 0], lone.freedom[:, :1] + 1e-6
    own = lone.own_shrinkage[:, 0]
    likeness = shrinkage**2 / (own[:, :, None] * own[:, None])
    unpooled = jnp.concatenate([freedom * (1 - lone.kept[:, :1]), freedom, energy], axis=1)
    noise, freedom, energy = jnp.split(real_product(unpooled, likeness), (1, 2), axis=1)
    noise /= freedom + 1e-15
    energy = over_polarisations(layout, energy) + 1e-15
    energy = energy / energy.mean(axis=1, keepdims=True) + _FLOOR
    clear = energy / (energy + _NOISE_MARGIN * noise + _LEAKAGE)
    # Peaks are sharpened, as a wave is heard in its beam's neighbours too.
    sharp = energy * clear * (energy / blurred(beams, energy)) ** 2
    return _CAUTION * sharp / sharp.mean(axis=1, keepdims=True)
