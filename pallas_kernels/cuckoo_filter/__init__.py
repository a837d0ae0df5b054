"""The cuckoo filter's kernels.

`packed`, `hashing`, `layout`, `buckets` and `steps` need no Mosaic GPU. The XLA version shares
them, so that both read and write one format.
"""
