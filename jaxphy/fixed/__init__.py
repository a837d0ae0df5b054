"""Fixed-point arithmetic with the same bits on every device: FFT, products and IQ compression.

Complex integers have real and imaginary parts on a last axis of 2. Leading axes are batch axes.
"""

from jaxphy.fixed.block_float import bfp_compress, bfp_decompress, bfp_valid
from jaxphy.fixed.matrices import dft, dft_matrix, matmul
from jaxphy.fixed.quantization import dequantize, fake_quantize, quantize
from jaxphy.fixed.requantization import Quantized, requantize
from jaxphy.fixed.transforms import Spectrum, Stages, fft, fft_stages, ifft, twiddles

__all__ = [
    "Quantized",
    "Spectrum",
    "Stages",
    "bfp_compress",
    "bfp_decompress",
    "bfp_valid",
    "dequantize",
    "dft",
    "dft_matrix",
    "fake_quantize",
    "fft",
    "fft_stages",
    "ifft",
    "matmul",
    "quantize",
    "requantize",
    "twiddles",
]
