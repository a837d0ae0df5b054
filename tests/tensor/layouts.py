"""Descriptors of every kind, and NumPy's opinion of them."""

import numpy as np

from jaxphy.tensor import Descriptor

NCHW = Descriptor((2, 3, 4, 5), "float32", "NCHW")
LAYOUTS = {
    "nchw": NCHW,
    "nhwc": NCHW.stored_as("NHWC"),
    "column-major": NCHW.column_major(),
    "padded": Descriptor((12, 3, 2), "complex_float16").column_major(row_alignment=128),
    "gaps": Descriptor((3, 2, 4), "complex_int16", strides=(2, 50, 9)),
    "short last row": Descriptor((2, 3), "int8", strides=(5, 2)),
    "ones": Descriptor((1, 4, 1, 2), "complex64", strides=(0, 1, 40, 6)),
    "scalar": Descriptor((), "bfloat16"),
    "long": Descriptor((2, 70_000), "int32").column_major(),
}


def offsets(descriptor):
    memory = np.arange(descriptor.buffer_size, dtype=np.int32)
    return np.ndarray(descriptor.shape, np.int32, memory, 0, [4 * s for s in descriptor.strides])


def coords(descriptor):
    expected = np.full((len(descriptor.shape), descriptor.buffer_size), -1)
    expected[:, offsets(descriptor)] = np.indices(descriptor.shape)
    return expected
