"""The transmitter and the receiver, each a chain of public stages."""

import functools
from collections.abc import Sequence
from typing import Any, get_args

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Complex64, Float32, PRNGKeyArray, UInt8

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation
from jaxphy._core.struct import Struct
from jaxphy.nr.coding.transport import Decoded, decode, encode
from jaxphy.nr.detection.equalizer import Equalizer, equalize
from jaxphy.nr.grid.group import one_for_each_ue
from jaxphy.nr.link.estimators import Estimator
from jaxphy.nr.link.state import ChannelState, channel_state
from jaxphy.nr.measurement.covariance import colour_errors
from jaxphy.nr.measurement.signal import Signal
from jaxphy.nr.modulation.mapping import extract_symbols, map_symbols
from jaxphy.nr.modulation.qam import Demapper, demap, modulate
from jaxphy.nr.slot.pusch import Pusch, check_pusch, coding_of_ues

STATE_OPTIONS = {
    "shrinkage",
    "correct_frequency_offset",
    "expected_frequency_offset",
    "subcarrier_spacing",
}


class Received(Struct):
    """The result of `receive`. Tuples have an entry for each UE.

    Attributes:
        bits: The transport blocks. Trust them only where `crc_ok`.
        crc_ok: As in `Decoded`.
        llr: Of the coded bits as they were sent, scrambled. They are differentiable.
        soft_buffer: To pass to `receive` with a retransmission.
        noise_var: The variance of noise and interference.
        signal: Each UE's power, frequency offset and timing, and whether it was detected.
        noise_trusted: As in `ChannelState`.
    """

    bits: tuple[UInt8[Array, "... size"], ...]
    crc_ok: Bool[Array, "... ue"]
    llr: tuple[Float32[Array, "... coded_bit"], ...]
    soft_buffer: tuple[Float32[Array, "... code_block n"], ...]
    noise_var: Float32[Array, "..."]
    signal: Signal
    noise_trusted: Bool[Array, "..."] | None = None


def transmit(
    bits: ArrayLike | Sequence[ArrayLike], pusch: Pusch
) -> Complex64[Array, "... layer 14 subcarrier"]:
    """Return what each layer sends over the allocation, DM-RS included.

    `bits` has a transport block `[..., size]` for each UE; a lone UE's may come bare. Their leading
    axes broadcast with those of `pusch`.
    """
    check_pusch(pusch)
    each_ue = zip(one_for_each_ue("bits", bits, pusch.group), coding_of_ues(pusch), strict=True)
    symbols = [
        modulate(encode(own, block, rnti, n_id, rv), block.modulation_order)
        for own, (block, rnti, n_id, rv) in each_ue
    ]
    return map_symbols(symbols, pusch.group)


def receive(
    rx_grid: ArrayLike,
    pusch: Pusch,
    estimator: Estimator = "auto",
    *,
    equalizer: Equalizer = "mmse",
    demapper: Demapper = "exact",
    soft_buffer: ArrayLike | Sequence[ArrayLike | None] | None = None,
    num_iterations: int = 20,
    early_stop: bool = True,
    grid_start_prb: ArrayLike = 0,
    implementation: Implementation = "auto",
    **options: Any,
) -> Received:
    """Estimate, equalise, demap and decode a slot. Leading axes broadcast together.

    Under `jit`, what you do not use of the result is not computed.

    Args:
        rx_grid, grid_start_prb: As in `estimate_channel`.
        pusch: What was sent.
        estimator: "auto", "least_squares", "mmse", "adaptive", `Filters`, a function of
            `(rx_grid, group)` or the channel itself; see `channel_state`.
        equalizer: "zf", "mmse" or "irc".
        demapper: "exact" or "maxlog".
        soft_buffer: That of an earlier result, with None for a UE that sends a new block.
        num_iterations, early_stop: As in `decode`.
        implementation: "xla", "pallas", or "auto" for the kernels wherever they can run.
        options: For `channel_state`: `noise_var`, `shrinkage`, `correct_frequency_offset`,
            `expected_frequency_offset` and `subcarrier_spacing`.
    """
    check_pusch(pusch)
    check_methods(equalizer, demapper)
    check_options(options)
    way = dict[str, Any](implementation=implementation)
    state = channel_state(
        rx_grid, pusch.group, estimator, grid_start_prb=grid_start_prb, **way, **options
    )
    effort = dict[str, Any](num_iterations=num_iterations, early_stop=early_stop, **way)
    return detect_and_decode(state, pusch, equalizer, demapper, soft_buffer, **effort)


def detect_and_decode(
    state: ChannelState,
    pusch: Pusch,
    equalizer: Equalizer = "mmse",
    demapper: Demapper = "exact",
    soft_buffer: Any = None,
    **effort: Any,
) -> Received:
    """`effort` has the keywords of `decode`."""
    assert state.allocation is not None
    group, way = pusch.group, {"implementation": effort.get("implementation", "auto")}
    errors, covariance = state.error_var, state.covariance
    if equalizer == "irc":
        errors, covariance = colour_errors(errors, covariance, state.noise_var, group.num_layers)
    noise: dict[str, Any] = {"error_var": errors, "covariance": covariance}
    equalized = equalize(
        state.allocation, state.h, state.noise_var, **noise, method=equalizer, **way
    )
    llr = [
        demap(ue.symbols, ue.noise_var, block.modulation_order, demapper)
        for ue, block in zip(extract_symbols(equalized, group), pusch.blocks, strict=True)
    ]
    each_ue = zip(llr, coding_of_ues(pusch), _buffers(soft_buffer, pusch), strict=True)
    decoded = [decode(own, *coding, earlier, **effort) for own, coding, earlier in each_ue]
    return _gather(decoded, llr, state)


def _buffers(soft_buffer: Any, pusch: Pusch) -> Sequence[Any]:
    buffers = [None] * len(pusch.mcs) if soft_buffer is None else soft_buffer
    return one_for_each_ue("soft_buffer", buffers, pusch.group)


def _gather(decoded: list[Decoded], llr: list[Array], state: ChannelState) -> Received:
    return Received(
        bits=tuple(ue.bits for ue in decoded),
        crc_ok=jnp.stack(jnp.broadcast_arrays(*(ue.crc_ok for ue in decoded)), axis=-1),
        llr=tuple(llr),
        soft_buffer=tuple(ue.soft_buffer for ue in decoded),
        noise_var=state.noise_var,
        signal=state.signal,
        noise_trusted=state.noise_trusted,
    )


def check_options(options: dict[str, Any]) -> None:
    for name in options.keys() - STATE_OPTIONS - {"noise_var"}:
        remedy = f"; set it with pusch.replace({name}=...)" if name in Pusch.__annotations__ else ""
        raise TypeError(f"receive() got an unexpected keyword argument {name!r}{remedy}")


def check_methods(equalizer: Any, demapper: Any) -> None:
    checks.choice("equalizer", equalizer, get_args(Equalizer))
    checks.choice("demapper", demapper, get_args(Demapper))


def random_bits(key: PRNGKeyArray, pusch: Pusch) -> tuple[UInt8[Array, "... size"], ...]:
    """Draw a transport block for each UE. An array of keys gives a batch."""
    check_pusch(pusch)
    return _draw_batch(checks.random_keys("key", key), tuple(b.size for b in pusch.blocks))


@functools.partial(jax.jit, static_argnames="sizes")
def _draw_batch(key: PRNGKeyArray, sizes: tuple[int, ...]) -> tuple[Array, ...]:
    def draw(key: PRNGKeyArray) -> tuple[Array, ...]:
        pairs = zip(jax.random.split(key, len(sizes)), sizes, strict=True)
        return tuple(jax.random.bits(own, (size,), jnp.uint8) & 1 for own, size in pairs)

    return map_batch_axes(draw, key=(key, key.shape))
