"""The decoder's throughput and error rate, on words of 8,448 message bits at rate 1/2."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks import tables, timing
from benchmarks.checks import require
from jaxphy import nr

# With its CRC this is one code block without fillers.
BLOCK = nr.TransportBlock(size=8424, num_coded_bits=16896, modulation_order=2, code_rate=0.5)
_MESSAGE_BITS = 8448
_EB_N0_DB = 2.0
_WORDS_PER_BATCH = 2048
# Iterations, Eb/N0 and batches: on both sides of 10% errors, and in search of a floor.
_ERROR_POINTS = [(10, 1.225, 4), (10, 1.25, 4), (20, 0.95, 4), (20, 0.975, 4), (20, 1.3, 50)]


def run() -> None:
    num_words = 1024 if timing.on_gpu() else 64
    print(f"{num_words:,} words at an Eb/N0 of {_EB_N0_DB:g} dB, and at most 10 iterations.\n")
    header = [
        "Version",
        "Early stop",
        "Iterations",
        "Time, ms",
        "Of it the kernel",
        "Gbit/s",
        "Wall, ms",
    ]
    versions = ["pallas", "xla"] if timing.kernels_run() else ["xla"]
    tables.print_table(
        header, (row(num_words, version, early) for version in versions for early in (False, True))
    )
    if timing.kernels_run():
        header = ["Iterations", "Eb/N0, dB", "Words", "Errors"]
        tables.print_table(header, (error_row(*point) for point in _ERROR_POINTS))


def error_row(num_iterations: int, eb_n0_db: float, num_batches: int) -> list[Any]:
    errors = 0
    for seed in range(num_batches):
        bits, llr = noisy_words(jax.random.key(seed), _WORDS_PER_BATCH, eb_n0_db)
        result = nr.decode(llr, BLOCK, num_iterations=num_iterations)
        errors += int(((result.bits != bits).any(axis=1) | ~result.crc_ok).sum())
    return [num_iterations, eb_n0_db, f"{num_batches * _WORDS_PER_BATCH:,}", errors]


def noisy_words(key: jax.Array, num_words: int, eb_n0_db: float) -> tuple[jax.Array, jax.Array]:
    """Random blocks, and the LLRs of their bits after Gaussian noise."""
    bit_key, noise_key = jax.random.split(key)
    bits = jax.random.bits(bit_key, (num_words, BLOCK.size), jnp.uint8) & 1
    signs = 1 - 2 * nr.encode(bits, BLOCK).astype(jnp.float32)
    variance = 10 ** (-eb_n0_db / 10)
    noise = variance**0.5 * jax.random.normal(noise_key, signs.shape, jnp.float32)
    return bits, 2 * (signs + noise) / variance


def row(num_words: int, implementation: Any, early_stop: bool) -> list[Any]:
    options = {"num_iterations": 10, "early_stop": early_stop, "implementation": implementation}
    decode = jax.jit(functools.partial(nr.decode, block=BLOCK, **options))
    count = timing.num_input_sets(4 * num_words * BLOCK.num_coded_bits)
    sets = [noisy_words(jax.random.key(seed), num_words, _EB_N0_DB) for seed in range(count)]
    arguments = [(llr,) for _, llr in sets]

    result = decode(*arguments[0])
    require(result.crc_ok.all() and (result.bits == sets[0][0]).all(), "a word was not decoded")
    wall = timing.wall_seconds(decode, arguments)
    seconds, in_kernel = wall, ""
    if implementation == "pallas":
        launches = timing.kernel_seconds(decode, arguments)
        seconds = sum(time for _, time in launches)
        in_kernel = f"{1e3 * max(time for _, time in launches):.2f}"
    return [
        implementation,
        "yes" if early_stop else "no",
        f"{result.num_iterations.astype(jnp.float32).mean():.1f}",
        f"{1e3 * seconds:.2f}",
        in_kernel,
        f"{num_words * _MESSAGE_BITS / seconds / 1e9:.3g}",
        f"{1e3 * wall:.2f}",
    ]
