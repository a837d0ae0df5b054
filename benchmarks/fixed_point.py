"""The int16 FFT, and the other fixed-point calls against their streaming limits."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from benchmarks import radio_samples, timing
from benchmarks.checks import require
from benchmarks.radio_samples import corners, gaussian
from benchmarks.tables import microseconds, print_streaming_table, print_table
from jaxphy import fixed
from tests.fixed import model

# Size, shifts and input.
FFT_ROWS: list[tuple[int, Any, Callable[..., jax.Array]]] = [
    (64, "full", gaussian),
    (256, "full", gaussian),
    (1024, "full", gaussian),
    (2048, "full", gaussian),
    (4096, "full", gaussian),
    (4096, "full", corners),
    (4096, "alternate", corners),
    (256, "block", gaussian),
    (1024, "block", gaussian),
    (4096, "block", gaussian),
]
_NUM_CHECKED = 4
_BLOCKS_PER_SLOT = 273 * 14 * 4


def run() -> None:
    header = ["N", "Shifts", "Input", "Kernel", "XLA", "Streaming limit", "Kernel, µs", "Wall, µs"]
    print_table(header, (fft_row(*case) for case in FFT_ROWS))
    print_streaming_table(other_rows())


def fft_row(size: int, shifts: Any, source: Callable[..., jax.Array]) -> list[Any]:
    x = source(radio_samples.count() // size, size)
    rate = functools.partial(radio_samples.rate, x.size // 2)
    xla, kernel = (
        jax.jit(functools.partial(fixed.fft, shifts=shifts, implementation=implementation))
        for implementation in ("xla", "pallas")
    )
    expected = jax.tree.leaves(xla(x))
    for found, wanted in zip(expected, model.fft(_first(x), shifts), strict=True):
        require(_first(found) == wanted, "XLA against the model")
    xla_time, limit = timing.against_streaming(xla, x)
    label, common = [size, shifts, source.__name__], [rate(xla_time), rate(limit)]
    if not timing.kernels_run():
        return [*label, "–", *common, "–", "–"]
    for found, wanted in zip(jax.tree.leaves(kernel(x)), expected, strict=True):
        require((found == wanted).all(), "the kernel against XLA")
    time, wall = timing.seconds(kernel, [(x,)]), timing.wall_seconds(kernel, [(x,)])
    return [*label, rate(time), *common, microseconds(time), microseconds(wall)]


def other_rows() -> Iterator[tuple[str, float, float]]:
    iq = gaussian(radio_samples.count() // (12 * _BLOCKS_PER_SLOT) * _BLOCKS_PER_SLOT, 12)
    first = _first(iq)
    for width in (9, 14):
        compress, decompress = (
            jax.jit(functools.partial(call, width=width))
            for call in (fixed.bfp_compress, fixed.bfp_decompress)
        )
        packed = compress(iq)
        expected = np.array([model.bfp_compress(block, width) for block in first])
        require(_first(packed) == expected, "compression")
        exponents = expected[:, :1, None]
        require(_first(decompress(packed)) == first >> exponents << exponents, "expansion")
        yield f"`bfp_compress`, {width} bits", *timing.against_streaming(compress, iq)
        yield f"`bfp_decompress`, {width} bits", *timing.against_streaming(decompress, packed)
    yield (
        f"`bfp_compress`, {width} bits, an odd number of blocks",
        *timing.against_streaming(compress, iq[1:]),
    )

    narrow = jax.jit(lambda x: fixed.requantize(x, "int8", shift=20, scale=12345).values)
    expected, _ = model.requantize(first, "int8", shift=20, scale=12345)
    require(_first(narrow(iq)) == expected, "requantisation")
    yield "`requantize`, int16 to int8 with a scale", *timing.against_streaming(narrow, iq)

    dft = jax.jit(fixed.dft)
    spectra = jax.tree.map(_first, dft(iq))
    require(model.sqnr_db(spectra, np.fft.fft(model.as_complex(first))) > 60, "the DFT")
    yield "`dft`, N = 12", *timing.against_streaming(dft, iq)


def _first(array: jax.Array) -> np.ndarray:
    return np.asarray(array[:_NUM_CHECKED])
