"""The cuckoo filter's format, which XLA and the kernels share."""
