"""A channel of given paths, as a ray tracer finds them."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.batching import Shape, common_batch_shape
from jaxphy._core.phasors import TINY, fraction_of_product, phasor, squared_magnitude
from jaxphy._core.struct import Struct, static
from jaxphy.nr.channels import ranges
from jaxphy.nr.channels.protocol import MAX_ANTENNAS, Link, Taps

_RANGES = {"delays": ranges.TIMING_OFFSET, "dopplers": ranges.FREQUENCY_OFFSET}
_CARRIER = 1e6, 1e13, " Hz (3.5 GHz is 3.5e9)"
_FLIGHT = 0, 1, " seconds, or -1 for no path"


class PathChannel(Struct):
    """A `ChannelModel` with h(t, f) = Σ gain·exp(2πj·(doppler·t − f·delay)). It ignores the key.

    The arrays are leaves, to be differentiated or batched. They are used as given, so call
    `normalised` if they include the path loss and the time of flight. Pad with gains of 0.

    Attributes:
        gains: `[..., antenna, port, path]`, at baseband: they hold the phase that the delay gives
            the carrier.
        delays: In seconds: `[path]`, or with all the axes of `gains`, of which any but the last
            may have length 1.
        dopplers: In Hz: likewise, or one value.
        ports_per_ue: How the ports divide among UEs. None fits any division, and is one UE to
            `normalised`. Static.
    """

    gains: Complex64[Array, "... antenna port path"]
    delays: Float32[Array, "... #antenna #port path"]
    dopplers: Float32[Array, "... #antenna #port path"]
    ports_per_ue: tuple[int, ...] | None = static()

    def __init__(
        self,
        gains: Any,
        delays: Any,
        dopplers: Any = 0.0,
        *,
        ports_per_ue: Sequence[int] | None = None,
    ) -> None:
        gains = check_gains("gains", gains)
        if gains.ndim < 3 or 0 in gains.shape[-3:]:
            raise ValueError(
                f"gains must be [..., antenna, port, path], none of them empty, got shape "
                f"{gains.shape}; for Sionna's layout use PathChannel.from_sionna"
            )
        if ports_per_ue is not None:
            ports_per_ue = checks.static_ints("ports_per_ue", ports_per_ue, 1, MAX_ANTENNAS)
            if sum(ports_per_ue) != gains.shape[-2]:
                raise ValueError(
                    f"ports_per_ue must add up to the {gains.shape[-2]} ports of gains, got "
                    f"{ports_per_ue}"
                )
        values = {
            "gains": gains,
            "delays": _for_each_path("delays", delays, gains.shape),
            "dopplers": _for_each_path("dopplers", dopplers, gains.shape),
        }
        batch = common_batch_shape(**{name: x.shape[:-3] for name, x in values.items()})
        for name, x in values.items():
            self._set(**{name: checks.leaf(x, x.dtype, (*batch, *x.shape[-3:-1], gains.shape[-1]))})
        self._set(ports_per_ue=ports_per_ue)

    @classmethod
    def from_sionna(
        cls,
        a: Any,
        tau: Any,
        doppler: Any = None,
        *,
        carrier_frequency: Any = None,
        receiver: int | None = None,
        normalise: bool = True,
    ) -> Self:
        """From Sionna RT's paths. Each transmitter is a UE, and its antennas are its ports.

        Args:
            a: Complex, or a pair of real and imaginary parts. Either `paths.a`,
                `[rx, rx_ant, tx, tx_ant, path]`, which lacks the carrier's phase; or that of
                `paths.cir()`, which has it, and ends in a time axis whose first step is used.
            tau: `[rx, tx, path]` or `[rx, rx_ant, tx, tx_ant, path]`, with -1 where there is no
                path.
            doppler: `paths.doppler`, in either of those shapes. None is no motion.
            carrier_frequency: The scene's, in Hz. Required with `paths.a`, and refused with
                `paths.cir()`, so that the phase is applied exactly once.
            receiver: Which one is the gNB, if there are several.
            normalise: Whether to remove the path loss and time of flight, as `normalised` does.
        """
        a = _at_time_zero(_joined(a), doppler, carrier_frequency)
        if receiver is None and len(a) > 1:
            raise ValueError(
                f"a has {len(a)} receivers; choose the gNB with receiver=, or if the UEs were "
                "traced as receivers, pass paths.cir(reverse_direction=True)"
            )
        receiver = checks.static_int("receiver", 0 if receiver is None else receiver, 0, len(a) - 1)
        tau = _by_port("tau", tau, a.shape, receiver)
        doppler = 0.0 if doppler is None else _by_port("doppler", doppler, a.shape, receiver)
        ports_per_ue = (a.shape[3],) * a.shape[2]
        is_path = tau != -1
        gains = check_gains("a", _kept(is_path, a[receiver].reshape(a.shape[1], -1, a.shape[-1])))
        tau, doppler = _kept(is_path, tau), _kept(is_path, doppler)
        delays = checks.reals_in("tau", tau, *_FLIGHT)
        if checks.is_traced(delays):
            delays = jnp.where((delays >= _FLIGHT[0]) & (delays <= _FLIGHT[1]), delays, jnp.nan)
        if carrier_frequency is not None:
            gains = gains * _carrier_phase(carrier_frequency, tau)
        if checks.flag("normalise", normalise):
            gains, delays = _normalise(gains, delays, ports_per_ue)
        return cls(gains, delays, doppler, ports_per_ue=ports_per_ue)

    @property
    def batch_shape(self) -> Shape:
        return self.gains.shape[:-3]

    @property
    def num_antennas(self) -> int:
        return self.gains.shape[-3]

    def normalised(self) -> Self:
        """As after power control and timing advance, so that `snr_db` is the SNR before fading.

        The powers of a UE's paths then add up to 1 on average over antennas and ports, and its
        first path has no delay. A UE without paths stays silent.
        """
        ports_per_ue = self.ports_per_ue or self.gains.shape[-2:-1]
        gains, delays = _normalise(self.gains, self.delays, ports_per_ue)
        return self.replace(gains=gains, delays=delays)

    def __call__(self, key: PRNGKeyArray, link: Link) -> Taps:
        if self.batch_shape:
            raise ValueError("a batch of channels cannot be called; pass it to sample_channel")
        check_ends("gains", self.gains.shape[:2], link)
        if self.ports_per_ue not in (None, link.ports_per_ue):
            raise ValueError(
                f"the paths are those of UEs with {self.ports_per_ue} ports, but the UEs that send "
                f"have {link.ports_per_ue}; set layers_per_ue, or ports_per_ue in propagate"
            )
        gains = jnp.where(ranges.is_in_range(self, _RANGES), self.gains, jnp.nan)
        return Taps(gains[..., None] * phasor(link.turns(self.dopplers)), self.delays)


def check_gains(name: str, value: Any) -> Any:
    """Return complex64. Concrete values must be finite."""
    value = checks.array(name, value)
    if checks.is_traced(value):
        return value.astype(np.complex64)
    with np.errstate(over="ignore"):
        single = np.asarray(value, np.complex64)
    if not (is_finite := np.isfinite(single)).all():
        raise ValueError(f"{name} must be finite, got {np.asarray(value)[~is_finite][0]}")
    return single


def check_ends(name: str, ends: Shape, link: Link) -> None:
    """Unlike a function's answer, data for one antenna or port does not stand for all."""
    if ends[0] != link.num_antennas:
        raise ValueError(
            f"{name} has {ends[0]} antennas, but num_antennas is {link.num_antennas}; leave "
            "num_antennas out"
        )
    if ends[1] != link.num_ports:
        raise ValueError(
            f"{name} has {ends[1]} ports, but the UEs send on {link.num_ports} (without a "
            "codebook, their layers); slice it, or pass a list with a channel for each UE"
        )


def _for_each_path(name: str, value: Any, shape: Shape) -> Any:
    """With at least three axes. Under a batch, some missing ones could be taken for others."""
    value = checks.reals_in(name, value, *_RANGES[name])
    is_clear = value.ndim >= len(shape) or len(shape) == 3 or math.prod(value.shape[:-1]) == 1
    if not (is_clear and checks.broadcasts_to(value.shape[-3:], shape[-3:])):
        raise ValueError(
            f"{name} must be [path] or [..., antenna or 1, port or 1, path], to go with gains of "
            f"shape {shape}, got shape {value.shape}; for [..., path] pass {name}[..., None, "
            "None, :]"
        )
    return value.reshape((1,) * (3 - value.ndim) + value.shape)


@functools.partial(jax.jit, static_argnums=2)
def _normalise(gains: Array, delays: Array, ports_per_ue: Shape) -> tuple[Array, Array]:
    ends, bounds = (-3, -2, -1), np.cumsum(ports_per_ue)[:-1].tolist()
    if bounds:
        delays = jnp.broadcast_to(delays, delays.shape[:-2] + gains.shape[-2:])
    scaled, advanced = [], []
    for own, late in zip(jnp.split(gains, bounds, -2), jnp.split(delays, bounds, -2), strict=True):
        first = jnp.where(own != 0, late, jnp.inf).min(ends, keepdims=True)
        # Padding may lie before the first path, by more than a delay is allowed.
        is_used = (own != 0).any([axis for axis in ends if late.shape[axis] == 1], keepdims=True)
        advanced.append(jnp.where(is_used, late - first, 0))
        # Dividing by the peak first keeps the squares within float32's range.
        peak = lax.stop_gradient(abs(own).max(ends, keepdims=True))
        own *= (1 / jnp.where(peak < TINY, 1, peak)).astype(jnp.complex64)
        power = own.shape[-1] * squared_magnitude(own).mean(ends, keepdims=True)
        scaled.append(own * lax.rsqrt(jnp.where(peak < TINY, 1, power)).astype(jnp.complex64))
    return jnp.concatenate(scaled, -2), jnp.concatenate(advanced, -2)


def _joined(a: Any) -> Any:
    if not (isinstance(a, list | tuple) and len(a) == 2 and hasattr(a[0], "shape")):
        return checks.array("a", a)
    real, imag = (checks.array("each part of a", part, "iuf") for part in a)
    if real.shape != imag.shape:
        raise ValueError(f"the parts of a must have one shape, got {real.shape} and {imag.shape}")
    return real.astype(np.complex64) + 1j * imag.astype(np.complex64)


def _at_time_zero(a: Any, doppler: Any, carrier_frequency: Any) -> Any:
    """Only the time axis tells `paths.cir()` from `paths.a`."""
    if a.ndim not in (5, 6) or not a.size:
        raise ValueError(
            "a must be [rx, rx_ant, tx, tx_ant, path], with a time axis after those if it is from "
            f"paths.cir(), and hold at least one path, got shape {a.shape}"
        )
    if a.ndim == 5 and carrier_frequency is None:
        raise ValueError(
            "a has no time axis, so it is taken for paths.a, which lacks the carrier's phase: pass "
            "carrier_frequency. If it is from paths.cir(), which has that phase, pass a[..., None]"
        )
    if a.ndim == 6 and carrier_frequency is not None:
        raise ValueError(
            "a has a time axis, so it is taken to be from paths.cir(), which already holds the "
            "carrier's phase; leave carrier_frequency out"
        )
    if a.ndim == 6 and a.shape[-1] > 1 and doppler is None:
        raise ValueError(
            f"a has {a.shape[-1]} time steps, of which only the first is used; pass "
            "doppler=paths.doppler for the motion, or a[..., :1] for none"
        )
    return a[..., 0] if a.ndim == 6 else a


def _by_port(name: str, value: Any, shape: Shape, receiver: int) -> Any:
    """`[antenna or 1, port or 1, path]`. What antennas share stays shared, which is far cheaper."""
    value = checks.array(name, value, "iuf")
    if value.shape == shape:
        return value[receiver].reshape(shape[1], -1, shape[-1])
    if value.shape != shape[::2]:
        raise ValueError(
            f"{name} must be [rx, tx, path] = {shape[::2]} or [rx, rx_ant, tx, tx_ant, path] = "
            f"{shape}, got shape {value.shape}"
        )
    return value[receiver, None].repeat(shape[3] if shape[2] > 1 else 1, axis=1)


def _kept(is_path: Any, values: Any) -> Any:
    xp: Any = jnp if checks.is_traced(is_path, values) else np
    return xp.where(is_path, values, 0)


def _carrier_phase(frequency: Any, tau: Any) -> Any:
    """exp(−2πj·frequency·tau). That is thousands of turns, too many for a float32 product."""
    single = checks.reals_in("carrier_frequency", frequency, *_CARRIER)
    if single.size != 1:
        raise ValueError(f"carrier_frequency must be one number, got shape {single.shape}")
    if not checks.is_traced(single, tau):
        exact = np.asarray(frequency, np.float64).item()
        return np.exp(-2j * np.pi * exact * tau.astype(np.float64)).astype(np.complex64)
    single = single.reshape(())
    is_valid = (single >= _CARRIER[0]) & (single <= _CARRIER[1])
    return jnp.where(is_valid, phasor(-fraction_of_product(single, tau)), jnp.nan)
