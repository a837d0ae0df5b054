"""The kernels of the adaptive estimator, in which a channel is a line of up to 128 taps."""
