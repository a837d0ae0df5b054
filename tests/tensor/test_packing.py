import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import tensor
from jaxphy.tensor import Descriptor
from tests.tensor import layouts
from tests.tensor.layouts import LAYOUTS, NCHW


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_batch_packs_where_numpy_puts_it_and_without_a_gather(name):
    descriptor = LAYOUTS[name]
    pair = (2,) * descriptor.dtype.startswith("complex_")
    dtype = jnp.dtype(descriptor.dtype.removeprefix("complex_"))
    array = np.random.default_rng(0).integers(1, 100, (3, *descriptor.shape, *pair)).astype(dtype)
    expected = np.zeros((3, descriptor.buffer_size, *pair), dtype)
    expected[:, layouts.offsets(descriptor)] = array
    expected = expected.reshape(3, -1)

    packed = jax.vmap(tensor.pack, (0, None))(array, descriptor)
    np.testing.assert_array_equal(packed, expected, strict=True)
    np.testing.assert_array_equal(tensor.pack(array, descriptor), expected)
    dirty = np.where(expected == 0, np.ones_like(expected), expected)
    np.testing.assert_array_equal(tensor.unpack(dirty, descriptor), array, strict=True)
    program = str(jax.make_jaxpr(tensor.convert)(expected, descriptor, descriptor))
    assert "gather" not in program
    assert "scatter" not in program


def test_conversion_matches_axes_by_name():
    images = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    target = Descriptor((2, 4, 5, 3), "float32", "NHWC")
    found = jax.jit(tensor.convert)(images.ravel(), NCHW, target)
    np.testing.assert_array_equal(found, images.transpose(0, 2, 3, 1).ravel())


@pytest.mark.smoke
def test_gradients_follow_the_elements_and_skip_the_padding():
    source = Descriptor((2, 3), strides=(4, 1))

    def loss(buffer):
        return tensor.convert(buffer, source, source.column_major()) @ jnp.arange(1.0, 7)

    assert jax.grad(loss)(jnp.ones(8)).tolist() == [1, 3, 5, 0, 2, 4, 6, 0]


@pytest.mark.parametrize("pack", [tensor.pack, jax.jit(tensor.pack)], ids=["concrete", "traced"])
def test_complex_floats_narrow_to_half_pairs(pack):
    found = pack(np.array([1 + 2j, 2049 - 0.5j]), Descriptor((2,), "complex_float16"))
    np.testing.assert_array_equal(found, np.array([1, 2, 2048, -0.5], np.float16), strict=True)


def test_the_padding_after_the_last_element_may_be_missing():
    descriptor = Descriptor((2, 2), "int32", strides=(4, 1))
    assert tensor.unpack([1, 2, 0, 0, 3, 4], descriptor).tolist() == [[1, 2], [3, 4]]


def test_an_empty_tensor_has_an_empty_buffer():
    descriptor = Descriptor((3, 0, 2), "complex_int8")
    buffer = tensor.pack(np.zeros((3, 0, 2, 2), np.int8), descriptor)
    assert (buffer.shape, tensor.unpack(buffer, descriptor).shape) == ((0,), (3, 0, 2, 2))
    assert jax.jit(descriptor.coords)(0) == (-1, -1, -1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tensor.pack(np.zeros((2, 4, 5, 3)), NCHW), r"end in shape \(2, 3, 4, 5\)"),
        (lambda: tensor.pack([1, 2], Descriptor((2,), "complex_int8")), r"shape \(2, 2\)"),
        (lambda: tensor.pack([300], Descriptor((1,), "int8")), "must be in -128..127"),
        (lambda: tensor.pack([1.5], Descriptor((1,), "int8")), "must hold integers"),
        (lambda: tensor.pack([1j], Descriptor((1,))), "must hold real numbers"),
        (lambda: tensor.pack([1e6], Descriptor((1,), "float16")), "too large for float16"),
        (lambda: tensor.pack([1], Descriptor((1,), "int64")), "jax_enable_x64"),
        (lambda: jax.jit(tensor.pack)(np.ones(1, np.int32), Descriptor((1,), "int8")), "cast it"),
        (lambda: tensor.pack([1j], Descriptor((1,), "complex_int16")), "fixed.quantize"),
        (lambda: tensor.unpack(bytearray(4), Descriptor((2,), "complex_int16")), "frombuffer"),
        (lambda: tensor.unpack(bytes(8), Descriptor((2,), "complex_int16")), "frombuffer"),
        (lambda: tensor.pack([1], (1,)), "must be a Descriptor"),
        (lambda: tensor.unpack(np.zeros(119, np.float32), NCHW), "with 120 float32"),
        (lambda: tensor.unpack(np.zeros(121, np.float32), NCHW), "with 120 float32"),
        (lambda: tensor.unpack(np.zeros(480, np.uint8), NCHW), "view"),
        (lambda: tensor.convert([0.0] * 120, NCHW, Descriptor((2, 3, 4, 5))), "must agree"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
