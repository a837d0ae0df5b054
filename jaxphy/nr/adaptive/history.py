"""What earlier slots, or a sounding, showed of each UE's correlation between the antennas."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32

from jaxphy._core import checks
from jaxphy._core.struct import Struct
from jaxphy.nr.adaptive.model import Taps
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.products import inner_products
from jaxphy.nr.adaptive.wiener import Filter
from jaxphy.nr.channels.protocol import MAX_ANTENNAS
from jaxphy.nr.grid.group import UeGroup, layers_of_ues
from jaxphy.nr.slot.schedule import Schedule
from jaxphy.nr.srs.estimate import SrsEstimate
from jaxphy.nr.srs.resource import Srs

Matrices = Complex64[Array, "... antenna antenna"]

_MEMORY = 8.0  # draws of the channel for each antenna. Older ones fade.
_SUBCARRIERS_PER_DRAW = 48
_SILENCE = 1e-15


class ArrayStatistics(Struct):
    """The state that `estimate_adaptive` carries from slot to slot.

    Attributes:
        covariance: Of each UE's channel over the antennas, with a mean of 1 on its diagonal.
        weight: How many independent draws of the channel it is worth. 0 is no knowledge.
    """

    covariance: Complex64[Array, "... ue antenna antenna"]
    weight: Float32[Array, "... ue"]

    @staticmethod
    def empty(group: UeGroup | Schedule, num_antennas: int) -> "ArrayStatistics":
        """No knowledge of the UEs of a group or a schedule, to start a loop such as `lax.scan`."""
        if not isinstance(group, Schedule):
            checks.instance("group", group, UeGroup, "pass the group or schedule to be estimated")
        num_antennas = checks.static_int("num_antennas", num_antennas, 1, MAX_ANTENNAS)
        return no_history(group.batch_shape + shape_of_ues(group), num_antennas)

    @staticmethod
    def from_sounding(estimate: SrsEstimate, srs: Srs | Sequence[Srs]) -> "ArrayStatistics":
        """From the result of `estimate_srs` and the list that it was given, UE by UE.

        A UE that did not sound, or was not detected, gets the weight 0.
        """
        checks.instance("estimate", estimate, SrsEstimate, "get it from nr.estimate_srs")
        ues = srs if isinstance(srs, Sequence) else [srs]
        for each in ues:
            checks.instance("each of srs", each, Srs, "pass the list that estimate_srs was given")
        counts = [each.num_ports for each in ues]
        found = estimate.rsrp.shape[-1], estimate.h.shape[-2]
        if (len(counts), sum(counts)) != found:
            raise ValueError(
                f"srs must be the list that estimate_srs was given, with {found[0]} UEs and "
                f"{found[1]} ports in all, got UEs with {counts} ports"
            )
        covariances, weights = [], []
        for ue, end in enumerate(np.cumsum(counts)):
            ports, heard = slice(end - counts[ue], end), estimate.detected[..., ue] & estimate.valid
            h = jnp.where(heard[..., None, None, None], estimate.h[..., ports, :], 0)
            h /= jnp.maximum(abs(h).max((-3, -2, -1), keepdims=True), 1e-37).astype(h.dtype)
            covariances.append(jnp.einsum("...apk,...bpk->...ab", h, h.conj(), precision="highest"))
            width = estimate.sounded[..., ports, :].sum((-3, -2, -1), dtype=jnp.float32)
            weights.append(jnp.where(heard, width / _SUBCARRIERS_PER_DRAW, 0))
        covariance = unit_diagonal(jnp.stack(covariances, axis=-3))
        weight = jnp.minimum(jnp.stack(weights, axis=-1), _MEMORY * covariance.shape[-1])
        return ArrayStatistics(covariance, weight)


def shape_of_ues(group: UeGroup | Schedule) -> tuple[int, ...]:
    if isinstance(group, Schedule):
        return group.table.shape[-2], group.max_layers
    return (len(layers_of_ues(group)),)


def no_history(shape: tuple[int, ...], num_antennas: int) -> ArrayStatistics:
    identity = jnp.eye(num_antennas, dtype=jnp.complex64)
    return ArrayStatistics(
        jnp.broadcast_to(identity, shape + identity.shape), jnp.zeros(shape, jnp.float32)
    )


def rescaled(history: ArrayStatistics, amplitudes: Float32[Array, " antenna"]) -> ArrayStatistics:
    """For antennas with these gains. What is not finite is forgotten, or it would never fade."""
    covariance = unit_diagonal(amplitudes[:, None] * history.covariance * amplitudes)
    is_known = (
        jnp.isfinite(covariance).all((1, 2)) & jnp.isfinite(history.weight) & (history.weight > 0)
    )
    identity = np.eye(len(amplitudes), dtype=np.complex64)
    return ArrayStatistics(
        jnp.where(is_known[:, None, None], covariance, identity),
        jnp.where(is_known, history.weight, 0),
    )


def shown_by(observation: Observation, lone: Filter, whitened: Taps) -> tuple[Matrices, Array]:
    """The covariance of a slot's estimate, and how many draws it is worth."""
    mean = lone.replace(amplitudes=lone.amplitudes[:, :1])
    covariance = covariance_of(observation, mean.rematch(whitened[:, :1])[:, 0], whitened[:, 0])
    shares = mean.amplitudes[:, 0] ** 2 / jnp.sum(mean.amplitudes**2, axis=-1)
    overlaps = lone.overlaps[:, 0] / observation.num_pilots
    alike = jnp.sum(shares[:, :, None] * overlaps**2 * shares[:, None], axis=(1, 2))
    draws = observation.num_snapshots / observation.num_live / alike
    # A silent UE teaches nothing, and an interferer the wrong directions.
    draws *= jnp.minimum(lone.freedom[:, 0].sum(-1), 1) ** 2 * observation.whiteness + 1e-6
    return (covariance + covariance.conj().mT) / 2, draws


def remembered(old: ArrayStatistics, covariance: Matrices, draws: Array) -> ArrayStatistics:
    share = (draws / (draws + old.weight))[:, None, None]
    weight = jnp.minimum(old.weight + draws, _MEMORY * covariance.shape[-1])
    return ArrayStatistics(old.covariance + share * (covariance - old.covariance), weight)


def covariance_of(observation: Observation, first: Array, second: Array) -> Matrices:
    """A dead antenna is given the others' mean power, and nothing in common with them."""
    rows = (x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1) for x in (first, second))
    products = observation.seats.pooled(inner_products(*rows))
    mean = observation.live_mean(jnp.diagonal(products, 0, 1, 2).real)
    return unit_diagonal(products + mean[:, None, None] * jnp.diag(~observation.live))


def unit_diagonal(matrices: Matrices) -> Matrices:
    """On average. Silence gives the identity."""
    mean = jnp.diagonal(matrices, 0, -2, -1).real.mean(-1)[..., None, None]
    identity = np.broadcast_to(np.eye(matrices.shape[-1], dtype=np.complex64), matrices.shape)
    scale = 1 / jnp.where(mean < _SILENCE, 1, mean)
    return jnp.where(mean < _SILENCE, identity, matrices * scale.astype(jnp.complex64))
