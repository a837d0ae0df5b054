import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import tensor
from jaxphy.tensor import Descriptor
from pallas_kernels import launch
from tests.tensor import layouts
from tests.tensor.layouts import LAYOUTS, NCHW


def test_strides_are_those_of_tensorgpu_and_cuphy():
    assert NCHW.strides == (60, 20, 5, 1)
    assert NCHW.stored_as("NHWC").transpose("NHWC") == Descriptor((2, 4, 5, 3), "f4", "NHWC")
    assert NCHW.column_major().strides == (1, 2, 6, 24)
    slot = Descriptor((3276, 14, 4), "complex_float16").column_major(row_alignment=128)
    assert slot.strides == (1, 3296, 46144)
    assert (slot.buffer_size, slot.num_bytes, slot.alignment) == (184576, 738304, 128)
    assert (NCHW.num_bytes, NCHW.alignment, Descriptor((3, 8), "int16").alignment) == (480, 4, 16)


@pytest.mark.parametrize("shape", [(1, 14, 4), (3276, 1, 1)])
def test_axes_of_length_one_leave_the_alignment(shape):
    assert Descriptor(shape, "complex_float16").column_major(row_alignment=128).alignment == 128


def test_equal_descriptors_share_one_compilation():
    traces = []
    function = jax.jit(lambda descriptor: traces.append(descriptor))
    twin = Descriptor([2, 3, 4, np.int64(5)], jnp.float32, tuple("NCHW"), (60, 20, 5, 1))
    for descriptor in (NCHW, twin, NCHW.column_major()):
        function(descriptor)
    assert traces == [NCHW, NCHW.column_major()]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["concrete", "traced"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_offset_and_coords_agree_with_numpy(name, wrap):
    descriptor = LAYOUTS[name]
    found = wrap(descriptor.offset)(*np.indices(descriptor.shape, sparse=True))
    np.testing.assert_array_equal(found, layouts.offsets(descriptor))
    found = wrap(descriptor.coords)(np.arange(descriptor.buffer_size))
    np.testing.assert_array_equal(
        np.reshape(found, (-1, descriptor.buffer_size)), layouts.coords(descriptor)
    )


def test_integers_give_integers_up_to_the_largest_span():
    assert NCHW.offset(1, W=4, H=3, C=2) == 119
    assert [type(i) for i in (NCHW.offset(1, 2, 3, 4), *NCHW.coords(119))] == [int] * 5
    large = Descriptor((30_678, 70_000), "int8")
    assert large.coords(2_147_459_999) == (30_677, 69_999)
    assert jax.jit(large.offset)(np.int16(30_677), 69_999) == 2_147_459_999


def test_traced_values_out_of_range_give_minus_one():
    found = jax.jit(NCHW.offset)(0, np.array([-1, 3, 2**30, 2]), 0, 0)
    assert found.tolist() == [-1, -1, -1, 40]
    assert np.array(jax.jit(NCHW.coords)(np.array([-1, -60, 120]))).tolist() == [[-1] * 3] * 4
    with jax.enable_x64(True):
        assert jax.jit(NCHW.offset)(2**32, 0, 0, 0) == -1
        assert jax.jit(NCHW.coords)(2**32) == (-1,) * 4


def test_both_work_inside_a_kernel(run_kernel):
    from pallas_kernels import lanes

    descriptor = LAYOUTS["gaps"]

    def body(_, out):
        index = lanes.lane_index()
        coords = descriptor.coords(index)
        for row, value in enumerate([*coords, descriptor.offset(*coords)]):
            lanes.scatter(out, 128 * row + index, value)

    results = [jax.ShapeDtypeStruct((4, 128), jnp.int32)]
    (found,) = run_kernel(lambda: launch.run(body, [], results, num_blocks=1, name="test"))
    expected = np.pad(layouts.coords(descriptor), ((0, 0), (0, 28)), constant_values=-1)
    np.testing.assert_array_equal(found[:3], expected)
    np.testing.assert_array_equal(found[3], np.where(expected[0] < 0, -1, np.arange(128)))


def test_alignment_helpers_give_fftlibs_values():
    assert [tensor.aligned_stride(n, 64) for n in (0, 1, 64, 65, 2**32 - 1)] == [
        0,
        64,
        64,
        128,
        2**32,
    ]
    for row_bytes, sides in {64: [64, 32, 16], 32: [32, 16, 8]}.items():
        assert [tensor.matrix_tile(t, row_bytes) for t in (np.int8, "int16", jnp.int32)] == sides


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Descriptor((2, -3)), "each of shape must be in 0"),
        (lambda: Descriptor((2, 3), strides=(2, 1)), "overlap .* axis A needs a stride above 2"),
        (lambda: Descriptor((2, 2), strides=(1, 1)), "overlap"),
        (lambda: Descriptor((2, 3), strides=(0, 1)), "overlap"),
        (lambda: Descriptor((2, 3), strides=(-3, 1)), "each of strides must be in 0"),
        (lambda: Descriptor((2, 3), strides=(1,)), "one step for each"),
        (lambda: Descriptor((2**16, 2**15)), "spans 2147483648 elements"),
        (lambda: Descriptor((3,), strides=(2**30,)), "fewer than 2..31"),
        (lambda: Descriptor((2, 3), axes="NN"), "a name of its own"),
        (lambda: Descriptor((2, 3), axes="row,column"), "tuple of names"),
        (lambda: Descriptor((2, 3), axes=(0, 1)), "axes must be letters"),
        (lambda: Descriptor((2, 3), "complex32"), "'complex_float16', got 'complex32'"),
        (lambda: Descriptor((2, 3), ">f4"), "dtype must be one of"),
        (lambda: NCHW.stored_as("NHW"), "each of the axes"),
        (lambda: NCHW.column_major(row_alignment=6), "power of two in bytes"),
        (lambda: NCHW.offset(0, 3, 0, 0), "coordinate C must be in 0..2"),
        (lambda: NCHW.offset(0, 0, 0), "one coordinate for each"),
        (lambda: NCHW.offset(0, 0, 0, N=1), "one coordinate for each"),
        (lambda: NCHW.coords(120), "offset must be in 0..119"),
        (lambda: NCHW.coords(1.0), "must hold integers"),
        (lambda: tensor.aligned_stride(-1, 64), "num_bytes must be in 0"),
        (lambda: tensor.aligned_stride(65, 6), "power of two in bytes"),
        (lambda: tensor.matrix_tile("complex64", 4), "cannot hold"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_long_descriptor_prints_a_field_to_a_line_in_a_notebook():
    from IPython.lib.pretty import pretty

    grid = tensor.Descriptor((3276, 14), "complex_float16", ("subcarrier", "symbol"))
    assert pretty(grid).splitlines() == [
        "Descriptor(",
        "    shape=(3276, 14),",
        "    dtype='complex_float16',",
        "    axes=('subcarrier', 'symbol'),",
        "    strides=(14, 1))",
    ]
