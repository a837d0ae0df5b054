"""For `tools/sanitize`: run one call's kernels on the GPU, or with no name, list the calls."""

import functools
import sys

import jax
import numpy as np

from jaxphy import cuckoo
from pallas_kernels.cuckoo_filter import sorting
from tests.devices.calls import CALLS, WITH_KERNELS


def sorted_batch():
    sorting._LARGEST_CACHED_TABLE = 0  # Otherwise only a large table's keys are sorted.
    return cuckoo.create(2300), cuckoo.as_keys(np.arange(2501))


CHECKED = {name: CALLS[name] for name in WITH_KERNELS}
CHECKED["sorted_cuckoo"] = CALLS["cuckoo"]._replace(arguments=sorted_batch)


def run(call):
    with jax.default_device(jax.devices("cpu")[0]):
        arguments = jax.device_get(call.arguments())
    function = functools.partial(call.function, {"implementation": "pallas"})
    jax.block_until_ready(jax.jit(function)(*arguments))


if __name__ == "__main__":
    if sys.argv[1:]:
        run(CHECKED[sys.argv[1]])
    else:
        print(*CHECKED)
