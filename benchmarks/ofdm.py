"""`ofdm_demodulate` from int16: the kernel, XLA, plain `jnp.fft` and the streaming limit."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks import radio_samples, timing
from benchmarks.checks import require
from benchmarks.tables import microseconds, print_table
from jaxphy import nr

# PRBs, FFT size and window advance.
ROWS = [
    (11, 256, 0),
    (24, 512, 0),
    (51, 1024, 0),
    (106, 1536, 0),
    (133, 2048, 0),
    (217, 3072, 0),
    (273, 4096, 0),
    (273, 4096, 144),
]


def run() -> None:
    rates = ["Kernel", "XLA", "`jnp.fft`", "Streaming limit", "Speed-up"]
    header = ["FFT size", "PRBs", "Advance", *rates, "Kernel, µs", "Wall, µs"]
    print_table(header, (row(*case) for case in ROWS))


def row(num_prb: int, size: int, advance: int) -> list[Any]:
    carrier = nr.Carrier(30e3, num_prb, size, frequency=3.50001e9)
    num_slots = round(radio_samples.count() / (14 * size))
    samples = radio_samples.gaussian(num_slots, carrier.num_samples())
    rate = functools.partial(radio_samples.rate, num_slots * 14 * size)

    def demodulator(implementation: Any) -> Any:
        options = {"window_advance": advance, "implementation": implementation}
        return jax.jit(functools.partial(nr.ofdm_demodulate, carrier=carrier, **options))

    plain, xla = jax.jit(functools.partial(_with_jnp_fft, carrier)), demodulator("xla")
    if not advance:
        _check(abs(xla(samples)) * size**0.5, abs(plain(samples)), "XLA against jnp.fft")
    plain_time, xla_time = (timing.seconds(f, [(samples,)]) for f in (plain, xla))
    limit = num_slots * 14 * (4 * size + 8 * carrier.num_subcarriers) / timing.streaming_rate()
    common = [rate(xla_time), rate(plain_time), rate(limit)]
    if not timing.kernels_run():
        return [size, num_prb, advance, "–", *common, "–", "–", "–"]
    kernel = demodulator("pallas")
    _check(kernel(samples), xla(samples), "the kernel against XLA")
    time, wall = timing.seconds(kernel, [(samples,)]), timing.wall_seconds(kernel, [(samples,)])
    speed_up = f"{plain_time / time:.1f}×"
    return [size, num_prb, advance, rate(time), *common, speed_up, *map(microseconds, (time, wall))]


def _with_jnp_fft(carrier: nr.Carrier, slots: jax.Array) -> jax.Array:
    """Drop the prefixes, convert, transform and keep the subcarriers. It corrects no phase."""
    long, short = carrier.prefix_lengths()[:2]
    parts = (
        slots[:, long - short :].reshape(len(slots), 14, -1, 2)[:, :, short:].astype(jnp.float32)
    )
    bins, half = jnp.fft.fft(jax.lax.complex(*jnp.unstack(parts, axis=-1))), 6 * carrier.num_prb
    return jnp.concatenate([bins[..., -half:], bins[..., :half]], axis=-1)


@jax.jit
def _relative_error(found: jax.Array, expected: jax.Array) -> jax.Array:
    return abs(found - expected).max() / abs(expected).max()


def _check(found: jax.Array, expected: jax.Array, what: str) -> None:
    require(_relative_error(found, expected) < 1e-5, what)
