"""NumPy arrays that JAX can use on a CPU where they lie, without a copy."""

import math

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    num_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(num_bytes + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:num_bytes].view(dtype).reshape(shape)
