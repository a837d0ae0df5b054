"""The clustered-delay-line channels of TR 38.901 §7.7.1, in the uplink."""

import functools
import itertools
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.batching import Shape, common_batch_shape
from jaxphy._core.phasors import phasor
from jaxphy._core.struct import Struct, static
from jaxphy._files.tables import table
from jaxphy.nr.channels import arrays, ranges
from jaxphy.nr.channels.arrays import PanelArray
from jaxphy.nr.channels.protocol import Link, Taps

_NAME = re.compile(r"CDL[-_ ]?([A-E])", re.IGNORECASE)
_SPEED_OF_LIGHT = 299_792_458.0
_SCALARS = {
    "delay_spread": ranges.DELAY_SPREAD,
    "carrier_frequency": (1e8, 1e12, " Hz (3.5 GHz is 3.5e9)"),
    "doppler": ranges.DOPPLER,
}
_VECTORS = {
    "velocity": (-1e4, 1e4, " m/s"),
    "gnb_orientation_deg": (-360, 360, " degrees"),
    "ue_orientation_deg": (-360, 360, " degrees"),
}


class CdlChannel(Struct):
    """A `ChannelModel` of clusters of rays between two antenna arrays, with a tap for each cluster.

    Numbers are float32 leaves, to be traced, differentiated, or batched along leading axes. UEs
    that share the model draw their rays independently, in the same clusters.

    Attributes:
        model: "CDL-A" to "CDL-E"; D and E have a line of sight. Static.
        delay_spread: The RMS delay spread in seconds, before the elements weight the clusters.
        gnb_array, ue_array: None is a row of vertical omnidirectional elements half a wavelength
            apart, as many as there are antennas, or ports of the UE.
        carrier_frequency: In Hz. It only turns `velocity` into Doppler shifts.
        velocity: The UE's x, y and z in m/s. With neither this nor `doppler`, it stands still.
        doppler: In the place of `velocity`, the largest shift in Hz of a UE that moves along +x.
        gnb_orientation_deg, ue_orientation_deg: Bearing, downtilt and roll. At 0 an array faces +x.
        normalise: Whether the expected power, averaged over a UE's pairs of elements, is 1, as
            `snr_db` assumes. Otherwise it includes the elements' gain and their mismatch of
            polarisation. Static.
    """

    model: str = static()
    normalise: bool = static()
    delay_spread: Float32[Array, "..."]
    gnb_array: PanelArray | None
    ue_array: PanelArray | None
    carrier_frequency: Float32[Array, "..."]
    velocity: Float32[Array, "... 3"] | None
    doppler: Float32[Array, "..."] | None
    gnb_orientation_deg: Float32[Array, "... 3"]
    ue_orientation_deg: Float32[Array, "... 3"]

    def __init__(
        self,
        model: str,
        delay_spread: Any,
        *,
        gnb_array: PanelArray | None = None,
        ue_array: PanelArray | None = None,
        carrier_frequency: Any = 3.5e9,
        velocity: Any = None,
        doppler: Any = None,
        gnb_orientation_deg: Any = (0.0, 0.0, 0.0),
        ue_orientation_deg: Any = (0.0, 0.0, 0.0),
        normalise: bool = True,
    ) -> None:
        if not (found := isinstance(model, str) and _NAME.fullmatch(model.strip())):
            raise ValueError(f"model must be one of 'CDL-A' to 'CDL-E', got {model!r}")
        if velocity is not None and doppler is not None:
            raise ValueError("velocity and doppler say the same thing; set one of them to None")
        scalars = ranges.scalar_leaves(
            _SCALARS,
            delay_spread=delay_spread,
            carrier_frequency=carrier_frequency,
            **({} if doppler is None else {"doppler": doppler}),
        )
        vectors = _check_vectors(
            gnb_orientation_deg=gnb_orientation_deg,
            ue_orientation_deg=ue_orientation_deg,
            **({} if velocity is None else {"velocity": velocity}),
        )
        panels = _check_arrays(gnb_array=gnb_array, ue_array=ue_array)
        batch = common_batch_shape(
            **{name: value.shape for name, value in scalars.items()},
            **{name: value.shape[:-1] for name, value in vectors.items()},
            **{name: value.batch_shape for name, value in panels.items()},
        )
        self._set(gnb_array=None, ue_array=None, velocity=None, doppler=None)
        self._set(
            model=f"CDL-{found[1].upper()}",
            normalise=checks.flag("normalise", normalise),
            **_leaves(scalars | panels, batch),
            **_leaves(vectors, (*batch, 3)),
        )

    @property
    def batch_shape(self) -> Shape:
        return self.delay_spread.shape

    @property
    def num_antennas(self) -> int | None:
        return None if self.gnb_array is None else self.gnb_array.num_elements

    @jax.default_matmul_precision("highest")
    @jax.numpy_rank_promotion("allow")
    def __call__(self, key: PRNGKeyArray, link: Link) -> Taps:
        if self.batch_shape:
            raise ValueError("a batch of channels cannot be called; pass it to sample_channel")
        gnb = self.gnb_array or PanelArray(1, link.num_antennas)
        if gnb.num_elements != link.num_antennas:
            raise ValueError(
                f"gnb_array has {gnb.num_elements} elements, but num_antennas is "
                f"{link.num_antennas}; leave one of them out"
            )
        keys, runs = jax.random.split(key, len(link.ports_per_ue)), []
        for num_ports, run in itertools.groupby(link.ports_per_ue):
            ue = self.ue_array or PanelArray(1, num_ports)
            if ue.num_elements != num_ports:
                raise ValueError(
                    f"ue_array has {ue.num_elements} elements, but the UEs' ports (without a "
                    f"codebook, their layers) number {link.ports_per_ue}; leave ue_array out, or "
                    "pass a list with a channel for each UE"
                )
            own, keys = jnp.split(keys, [len(list(run))])
            gains = jax.vmap(functools.partial(_draw, self, gnb, ue, link), out_axes=1)(own)
            scale = jax.lax.rsqrt(_expected_power(self, gnb, ue)) if self.normalise else 1.0
            is_valid = ranges.is_in_range(self, _SCALARS | _VECTORS)
            is_valid &= arrays.is_valid(gnb) & arrays.is_valid(ue)
            gains *= jnp.where(is_valid, scale, jnp.nan).astype(jnp.complex64)
            runs.append(gains.reshape(len(gains), -1, *gains.shape[3:]))
        return Taps(jnp.concatenate(runs, axis=1), self.delay_spread * _clusters(self.model).delays)


def _check_vectors(**given: Any) -> dict[str, Any]:
    vectors = {name: checks.reals_in(name, x, *_VECTORS[name]) for name, x in given.items()}
    for name, value in vectors.items():
        if value.shape[-1:] != (3,):
            parts = "x, y, z" if name == "velocity" else "bearing, downtilt, roll"
            raise ValueError(f"{name} must be ({parts}) on its last axis, got shape {value.shape}")
    return vectors


def _check_arrays(**given: Any) -> dict[str, Any]:
    panels = {name: value for name, value in given.items() if value is not None}
    for name, value in panels.items():
        checks.instance(name, value, PanelArray, "build one with nr.PanelArray(rows, columns)")
    return panels


def _leaves(values: dict[str, Any], shape: Shape) -> dict[str, Any]:
    return jax.tree.map(lambda value: checks.leaf(value, np.float32, shape), values)


class _Clusters(NamedTuple):
    """A row for each cluster. A line of sight is one more, the first, whose rays all coincide."""

    delays: Float32[np.ndarray, " cluster"]  # in delay spreads
    angles: Float32[np.ndarray, "2 2 row ray"]  # at the gNB and the UE, the azimuth and the zenith
    amplitudes: Float32[np.ndarray, "2 2 row"]  # of a row's X, between θ̂ and φ̂ at either end
    is_direct: np.ndarray


@functools.cache
def _clusters(model: str) -> _Clusters:
    rows = [row for row in table(__package__, "cdl_clusters") if row["model"] == model]
    (shared,) = (row for row in table(__package__, "cdl_parameters") if row["model"] == model)
    offsets = np.array([float(row["offset"]) for row in table(__package__, "cdl_ray_offsets")])
    is_direct = np.array([row["kind"] == "los" for row in rows])

    def column(name: str) -> np.ndarray:
        return np.array([float(row[name]) for row in rows])

    def of_rays(centre: str, spread: str) -> np.ndarray:
        spreads = np.where(is_direct, 0, float(shared[f"c_{spread}_deg"]))
        return np.deg2rad(column(f"{centre}_deg")[:, None] + np.outer(spreads, offsets))

    # The tables describe the downlink, so their departures are at the gNB.
    gnb = of_rays("aod", "asd"), of_rays("zod", "zsd")
    ue = of_rays("aoa", "asa"), of_rays("zoa", "zsa")
    powers, leak = 10 ** (column("power_db") / 10), 10 ** (-float(shared["xpr_db"]) / 20)
    direct, scattered = np.array([[[1, 0], [0, -1]], [[1, leak], [leak, 1]]])[..., None]
    amplitudes = np.where(is_direct, direct, scattered) * np.sqrt(powers / powers.sum())
    delays = column("normalised_delay")[~is_direct].astype(np.float32)
    angles = np.array((gnb, ue), np.float32)
    return _Clusters(delays, angles, amplitudes.astype(np.float32), is_direct)


def _draw(
    channel: CdlChannel, gnb: PanelArray, ue: PanelArray, link: Link, key: PRNGKeyArray
) -> Complex64[Array, "antenna port cluster time"]:
    """One UE. Each ray adds F_gNBᵀ·X·F_UE, turned by the elements' places and the UE's motion."""
    clusters, (order_key, phase_key) = _clusters(channel.model), jax.random.split(key)
    angles = jax.random.permutation(order_key, clusters.angles, axis=-1, independent=True)
    num_rays, is_direct = angles.shape[-1], clusters.is_direct[:, None]
    phases = jnp.where(is_direct, 0, jax.random.uniform(phase_key, angles.shape, jnp.float32))
    # Coinciding rays add in amplitude, and the others in power.
    share = np.where(is_direct, 1 / num_rays, num_rays**-0.5)
    x = (clusters.amplitudes[..., None] * share).astype(np.complex64) * phasor(phases)

    at_gnb, at_ue = (arrays.unit_vectors(*end) for end in angles)
    gnb_axes = arrays.rotation(channel.gnb_orientation_deg)
    ue_axes = arrays.rotation(channel.ue_orientation_deg)
    f_gnb = arrays.fields(gnb, gnb_axes, *at_gnb).astype(jnp.complex64)
    f_ue = arrays.fields(ue, ue_axes, *at_ue).astype(jnp.complex64)
    coupling = (f_gnb[:, None, :, None] * x * f_ue[:, None]).sum(axis=(2, 3))
    sent = coupling[:, :, None] * arrays.steering(ue, ue_axes, at_ue[0])
    sent = sent.reshape(len(sent), 1, ue.num_elements, -1, num_rays)
    rays = arrays.steering(gnb, gnb_axes, at_gnb[0])[:, None] * sent
    rays = rays.reshape(gnb.num_elements, *rays.shape[2:])

    turning = phasor(link.turns(arrays.along(_wavelengths_per_second(channel), at_ue[0])))
    gains = jnp.einsum("aunr,nrt->aunt", rays, turning)
    return gains[:, :, 1:].at[:, :, 0].add(gains[:, :, 0]) if is_direct.any() else gains


def _wavelengths_per_second(channel: CdlChannel) -> Float32[Array, "3"]:
    if channel.velocity is not None:
        return channel.velocity * (channel.carrier_frequency / _SPEED_OF_LIGHT)
    still = jnp.zeros(3, jnp.float32)
    return still if channel.doppler is None else still.at[0].set(channel.doppler)


def _expected_power(channel: CdlChannel, gnb: PanelArray, ue: PanelArray) -> Float32[Array, ""]:
    """E|h|², averaged over the pairs of elements.

    The shuffles pair each azimuth with each zenith equally often, and independently at the two
    ends. So this is Σ E[X_ij·conj(X_kl)]·E[F_i·F_k at the gNB]·E[F_j·F_l at the UE] over the rows.
    """
    clusters = _clusters(channel.model)

    def moments(array: PanelArray, orientation: Array, angles: np.ndarray) -> Array:
        pairs = arrays.unit_vectors(angles[0, :, :, None], angles[1, :, None])
        return arrays.field_moments(array, arrays.rotation(orientation), *pairs)

    # Random phases leave only the products of an entry with itself.
    is_kept = np.eye(4, dtype=bool).reshape(2, 2, 2, 2, 1) | clusters.is_direct
    products = clusters.amplitudes[:, :, None, None] * clusters.amplitudes * is_kept
    at_gnb = moments(gnb, channel.gnb_orientation_deg, clusters.angles[0])
    at_ue = moments(ue, channel.ue_orientation_deg, clusters.angles[1])
    return (products * at_gnb[:, None, :, None] * at_ue[:, None]).sum()
