"""Approximate sets with deletion: a cuckoo filter that grows, merges and never loses a key.

>>> from jaxphy import cuckoo
>>> table, info = cuckoo.insert(cuckoo.create(1000), cuckoo.as_keys(["ACGT", "TTAG"]))
>>> cuckoo.contains(table, cuckoo.as_keys(["TTAG", "GGCA"])).tolist()
[True, False]
"""

from jaxphy.cuckoo.chain import InsertInfo
from jaxphy.cuckoo.files.saving import load, save
from jaxphy.cuckoo.inputs.columns import as_keys
from jaxphy.cuckoo.inputs.keys import Keys
from jaxphy.cuckoo.inputs.sequences import kmers
from jaxphy.cuckoo.mesh.shards import ShardedFilter
from jaxphy.cuckoo.operations import (
    clear,
    contains,
    count,
    delete,
    insert,
    insert_unique,
    merge,
    reserve,
)
from jaxphy.cuckoo.sets import Set
from jaxphy.cuckoo.sizing import create
from jaxphy.cuckoo.table import Filter

__all__ = [
    "Filter",
    "InsertInfo",
    "Keys",
    "Set",
    "ShardedFilter",
    "as_keys",
    "clear",
    "contains",
    "count",
    "create",
    "delete",
    "insert",
    "insert_unique",
    "kmers",
    "load",
    "merge",
    "reserve",
    "save",
]
