"""The kernels, under the names of their XLA versions."""

from pallas_kernels.cuckoo_filter.deletion import delete, wipe
from pallas_kernels.cuckoo_filter.insertion import insert
from pallas_kernels.cuckoo_filter.lookup import contains
from pallas_kernels.cuckoo_filter.repeats import first_copies

__all__ = ["contains", "delete", "first_copies", "insert", "wipe"]
