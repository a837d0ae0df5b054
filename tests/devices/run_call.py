"""For `tools/sanitize`: run one call's kernels on the GPU, or with no name, list the calls."""

import functools
import sys

import jax
import numpy as np

from jaxphy import cuckoo
from pallas_kernels.cuckoo_filter import sorting
from tests.devices.calls import CALLS, WITH_KERNELS

SORTED = "sorted_cuckoo"


def run(name):
    with jax.default_device(jax.devices("cpu")[0]):
        arguments = jax.device_get(sorted_batch() if name == SORTED else CALLS[name].arguments())
    function = functools.partial(
        CALLS.get(name, CALLS["cuckoo"]).function, {"implementation": "pallas"}
    )
    jax.block_until_ready(jax.jit(function)(*arguments))


def sorted_batch():
    sorting._LARGEST_CACHED_TABLE = 0  # Otherwise only a large table's keys are sorted.
    return cuckoo.create(2300), cuckoo.as_keys(np.arange(2501))


if __name__ == "__main__":
    if sys.argv[1:]:
        run(sys.argv[1])
    else:
        print(*WITH_KERNELS, SORTED)
