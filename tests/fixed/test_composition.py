import functools

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec

from jaxphy import fixed
from tests.fixed import model

X = model.signals(16)[1:]
CALLS = {
    "fft": lambda x: fixed.fft(x, "full"),
    "block fft": fixed.fft,
    "stages": fixed.fft_stages,
    "dft": fixed.dft,
    "requantize": lambda x: fixed.requantize(x, "int8", shift=4),
    "matmul": lambda x: fixed.matmul(x, np.array([[3], [-2]], np.int8)),
    "bfp": lambda x: fixed.bfp_compress(x[:, :12]),
}
assert_equal_trees = functools.partial(jax.tree.map, np.testing.assert_array_equal)


@pytest.mark.parametrize("name", CALLS)
def test_shard_map_changes_nothing(name):
    mesh, rows = jax.make_mesh((1,), ("device",), (AxisType.Auto,)), PartitionSpec("device")
    sharded = jax.shard_map(CALLS[name], mesh=mesh, in_specs=rows, out_specs=rows)
    assert_equal_trees(jax.jit(sharded)(X), CALLS[name](X))


@pytest.mark.parametrize("name", CALLS)
def test_the_other_byte_order_gives_the_same_values(name):
    expected = CALLS[name](X)
    assert_equal_trees(CALLS[name](X.astype(X.dtype.newbyteorder())), expected)


def test_new_shifts_scales_and_limits_do_not_compile_again(caplog):
    def sweep(n):
        fixed.requantize(X, "int8", shift=n, scale=n, bias=n, minimum=-n, maximum=n)
        fixed.quantize(0.5, scale=n)
        fixed.dft(X, n)

    sweep(1)
    with jax.log_compiles():
        sweep(2)
    assert not caplog.records
