"""The operations of `storage.Calls` as kernels."""

from pallas_kernels.cuckoo_filter.deletion import delete, wipe
from pallas_kernels.cuckoo_filter.insertion import insert
from pallas_kernels.cuckoo_filter.lookup import contains, count
from pallas_kernels.cuckoo_filter.repeats import first_copies

__all__ = ["contains", "count", "delete", "first_copies", "insert", "wipe"]
