"""For `tools/sanitize`: run one call's kernels on the GPU, or with no name, list the calls."""

import functools
import sys

import jax

from pallas_kernels.cuckoo_filter import sorting
from tests.devices.calls import CALLS, WITH_KERNELS

SORTED = "sorted_cuckoo"


def run(name):
    if name == SORTED:  # Otherwise only a large table's keys are sorted.
        name, sorting._LARGEST_CACHED_TABLE = "cuckoo", 0
    function = functools.partial(CALLS[name].function, {"implementation": "pallas"})
    with jax.default_device(jax.devices("cpu")[0]):
        arguments = jax.device_get(CALLS[name].arguments())
    jax.block_until_ready(jax.jit(function)(*arguments))


if __name__ == "__main__":
    if sys.argv[1:]:
        run(sys.argv[1])
    else:
        print(*WITH_KERNELS, SORTED)
