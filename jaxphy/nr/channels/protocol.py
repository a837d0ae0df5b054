"""What every channel model is asked, and what it answers."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.phasors import fraction_of_product
from jaxphy._core.struct import Struct, static

MAX_ANTENNAS = 1024
MAX_SECONDS = 1e-3
MAX_HZ = 1e6
_MAX_TIME = 1e6
_RENEWED = 2**30  # Tells its keys from those that `split` gives.


class Link(Struct):
    """The antennas, instants and frequencies at which a channel is wanted.

    Attributes:
        num_antennas: At the receiver. Static.
        ports_per_ue: How many antenna ports each UE sends on; without a codebook, its layers.
            Static.
        first_port: How many ports belong to UEs before these, which have other models. Static.
        start: The time that `offsets` count from, in seconds, as the sum of two floats.
        offsets: Evenly spaced: a slot's symbols, or in the time domain 32 instants for each.
        frequencies: Of the subcarriers in Hz, with 0 in the middle.
    """

    num_antennas: int = static()
    ports_per_ue: tuple[int, ...] = static()
    first_port: int = static()
    start: Float32[Array, "2"]
    offsets: Float32[Array, " time"]
    frequencies: Float32[Array, " subcarrier"]

    @property
    def num_ports(self) -> int:
        return sum(self.ports_per_ue)

    @property
    def ue_of_ports(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.ports_per_ue), dtype=np.int32), self.ports_per_ue)

    @property
    def times(self) -> Float32[Array, " time"]:
        """In seconds. Float32 blurs them after a few seconds, and `turns` does not."""
        return self.start[0] + (self.start[1] + self.offsets)

    @jax.numpy_rank_promotion("allow")
    def turns(self, shift: ArrayLike) -> Float32[Array, "... time"]:
        """The phase `shift * times` of frequency shifts in Hz, less some whole turns."""
        shift = jnp.asarray(shift, jnp.float32)[..., None]
        at_start = fraction_of_product(shift, self.start[0]) + shift * self.start[1]
        return at_start + shift * self.offsets


class Taps(NamedTuple):
    """A channel as echoes. Only this form works in the time domain too.

    Attributes:
        gains: `[antenna, port, tap, time]`. Any axis but that of the taps may have length 1.
        delays: In seconds: `[tap]`, `[port, tap]` or `[antenna, port, tap]`.
        frequency_offset: In Hz, one value or `[port]`, which turns all the gains. In the time
            domain it is exact at any size, whereas gains are interpolated.
    """

    gains: Complex64[Array, "antenna port tap time"]
    delays: Float32[Array, "antenna port tap"]
    frequency_offset: Any = 0.0


class ChannelModel(Protocol):
    """It returns `Taps`, or the response `[antenna, port, time or 1, subcarrier]`.

    The key picks one realisation, which should hold for all times. A model that is a pytree may
    have a `batch_shape` that its leaves start with, and is then called on each entry. Any
    model that has a `num_antennas` sets the default.
    """

    def __call__(self, key: PRNGKeyArray, link: Link, /) -> Taps | ArrayLike: ...


def draw(model: ChannelModel, key: PRNGKeyArray, link: Link) -> Taps | Array:
    """Call a model, and give its answer full shapes. Delays keep their axes of length 1."""
    answer = model(key, link)
    ends, num_times = (link.num_antennas, link.num_ports), len(link.offsets)
    if not isinstance(answer, Taps):
        whole = (*ends, num_times, len(link.frequencies))
        return _filled("h", "antenna, port, time, subcarrier", answer, whole)
    delays = jnp.atleast_1d(checks.array("a channel's delays", answer.delays, "iuf"))
    shape = (*ends, delays.shape[-1])
    offset = jnp.asarray(answer.frequency_offset, jnp.float32)
    if not (
        checks.broadcasts_to(delays.shape, shape) and checks.broadcasts_to(offset.shape, ends[1:])
    ):
        raise ValueError(
            f"a channel's delays must broadcast to [antenna, port, tap] = {shape} and its "
            f"frequency_offset to [port], got shapes {delays.shape} and {offset.shape}"
        )
    return Taps(
        _filled("gains", "antenna, port, tap, time", answer.gains, (*shape, num_times)),
        delays.astype(jnp.float32).reshape((1,) * (3 - delays.ndim) + delays.shape),
        jnp.broadcast_to(offset, ends[1:]),
    )


def _filled(name: str, axes: str, value: Any, shape: tuple[int, ...]) -> Array:
    value = checks.array(f"a channel's {name}", value)
    if value.ndim != len(shape) or not checks.broadcasts_to(value.shape, shape):
        raise ValueError(
            f"a channel's {name} must be [{axes}] = {shape}, or have 1 in the place of some, got "
            f"shape {value.shape}"
        )
    return jnp.broadcast_to(value.astype(np.complex64), shape)


def check_time(time: Any) -> Float32[Array, "... 2"]:
    """As `Link.start`, so that a Python float keeps its precision. NaN if traced and too large."""
    time = checks.array("time", time, "iuf")
    checks.reals_in("time", time, -_MAX_TIME, _MAX_TIME, " seconds")
    xp: Any = jnp if checks.is_traced(time) else np
    time = xp.asarray(time)
    rounded = time.astype(np.float32)
    if xp is jnp:
        rounded = jax.lax.optimization_barrier(rounded)  # On a GPU, XLA would skip the rounding.
    rest = (time - rounded.astype(time.dtype)).astype(np.float32)
    return xp.stack([xp.where(abs(rounded) <= _MAX_TIME, rounded, np.float32("nan")), rest], -1)


def renewed(key: PRNGKeyArray, start: Float32[Array, "2"]) -> PRNGKeyArray:
    """A key for what is new at each time, such as noise. At time 0 it is the key itself."""
    # Whole microseconds, so that a time which `jit` has rounded to float32 gives the same key.
    seconds = jnp.round(start[0])
    micro = jnp.round(1e6 * (start[0] - seconds + start[1])).astype(jnp.int32)
    fresh = jax.random.fold_in(key, seconds.astype(jnp.int32) + _RENEWED)
    return jax.lax.select((seconds == 0) & (micro == 0), key, jax.random.fold_in(fresh, micro))
