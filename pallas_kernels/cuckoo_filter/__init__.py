"""The cuckoo filter's kernels."""
