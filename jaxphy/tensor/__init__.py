"""Strided descriptors, for exchanging flat buffers and for indexing inside kernels."""

from jaxphy.tensor.alignment import aligned_stride, matrix_tile
from jaxphy.tensor.descriptor import Descriptor
from jaxphy.tensor.packing import convert, pack, unpack

__all__ = ["Descriptor", "aligned_stride", "convert", "matrix_tile", "pack", "unpack"]
