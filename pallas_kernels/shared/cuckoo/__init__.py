"""The cuckoo filter's format, and its lock-free steps."""
