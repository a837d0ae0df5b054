"""`tensor.convert` against its streaming limit."""

import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import radio_samples, timing
from benchmarks.checks import require
from benchmarks.tables import print_streaming_table
from jaxphy import tensor
from jaxphy.tensor import Descriptor, elements

_IMAGES = Descriptor((1, 64, 56, 56), "float32", "NCHW")
_SLOT = Descriptor((3276, 14, 4), "complex_float16", ("subcarrier", "symbol", "antenna"))
_GRID = Descriptor(_SLOT.shape, "complex64", _SLOT.axes)
_RADIO = Descriptor((4, 61440), "complex_int16", ("antenna", "sample"))
CONVERSIONS = {
    "NCHW to NHWC, 64 × 56 × 56 float32": (_IMAGES, _IMAGES.stored_as("NHWC")),
    "cuPHY's padded slot to tight, complex half": (
        _SLOT.column_major(row_alignment=128),
        _SLOT.column_major(),
    ),
    "A slot with its three axes reversed, complex64": (_GRID, _GRID.column_major()),
    "4 interleaved antennas to rows, complex int16": (_RADIO.column_major(), _RADIO),
}


def run() -> None:
    print_streaming_table(rows())


def rows() -> Iterator[tuple[str, float, float]]:
    for name, (source, target) in CONVERSIONS.items():
        parts = math.prod(elements.part_shape(source.dtype))
        shape = (radio_samples.count() // source.buffer_size, parts * source.buffer_size)
        values = jax.random.randint(jax.random.key(0), shape, -2000, 2000, jnp.int16)
        buffers = values.astype(elements.part_type(source.dtype))
        convert = jax.jit(functools.partial(tensor.convert, source=source, target=target))
        before, after = _elements(buffers[-1], source), _elements(convert(buffers)[-1], target)
        require(before == after, name)
        yield name, *timing.against_streaming(convert, buffers)


def _elements(buffer: jax.Array, descriptor: Descriptor) -> np.ndarray:
    offsets = np.tensordot(descriptor.strides, np.indices(descriptor.shape), 1)
    return np.asarray(buffer).reshape(descriptor.buffer_size, -1)[offsets]
