"""The int16 FFT's arithmetic, and the sizes that the kernels take."""
