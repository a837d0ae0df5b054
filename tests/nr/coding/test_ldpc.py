import functools

import jax
import numpy as np
import pytest

from jaxphy.nr.coding.graphs import LIFTING_SETS, lifted
from jaxphy.nr.coding.ldpc_decoder import decode_words
from jaxphy.nr.coding.ldpc_encoder import encode_words
from pallas_kernels.ldpc.code import Effort
from tests.nr.coding import min_sum

# TS 38.212 Table 5.3.2-1.
SIZES = [*range(2, 16), *range(16, 32, 2), *range(32, 64, 4), *range(64, 128, 8)]
SIZES += [*range(128, 256, 16), *range(256, 385, 32)]


def assert_encodes(base_graph, size):
    code = lifted(base_graph, size)
    messages = np.random.default_rng(size).integers(0, 2, (2, code.num_message_bits), np.uint8)
    words = np.asarray(jax.jit(encode_words, static_argnums=1)(messages, code))
    np.testing.assert_array_equal(words[:, : code.num_message_bits], messages)
    columns = words.reshape(2, -1, size)
    for row in code.rows:
        assert not (sum(np.roll(columns[:, c], -shift, axis=1) for c, shift in row) % 2).any()


def test_the_lifting_sizes_are_the_standards():
    assert sorted(LIFTING_SETS) == SIZES


# The core's parity has another shape in set 6 of graph 1, and in sets 3 and 7 of graph 2.
@pytest.mark.parametrize(("base_graph", "size"), [(1, 2), (1, 208), (2, 7), (2, 240), (2, 384)])
@pytest.mark.smoke
def test_code_words_satisfy_every_check(base_graph, size):
    assert_encodes(base_graph, size)


@pytest.mark.slow
@pytest.mark.parametrize("base_graph", [1, 2])
def test_every_lifting_size_encodes(base_graph):
    for size in SIZES:
        assert_encodes(base_graph, size)


def noisy_levels(code, means, seed=0):
    """Random code words, at a strength for each. The first two columns are punctured."""
    rng = np.random.default_rng(seed)
    messages = rng.integers(0, 2, (len(means), code.num_message_bits), np.uint8)
    signs = 1.0 - 2 * np.asarray(jax.jit(encode_words, static_argnums=1)(messages, code))
    means = np.array(means)[:, None]
    levels = rng.normal(means * signs, 4 * np.sqrt(means))
    levels[:, : 2 * code.lifting_size] = 0
    return np.clip(levels, -code.max_level, code.max_level).astype(np.int16)


def assert_follows_the_model(levels, code, effort, beliefs, counts):
    expected = [min_sum.decode(word, code, *effort) for word in levels]
    np.testing.assert_array_equal(counts, [count for _, count in expected])
    np.testing.assert_array_equal(beliefs, [values for values, _ in expected])


@pytest.mark.parametrize(
    ("shape", "effort", "means"),
    [
        ((2, 11, 7), Effort(6, True), [300, 14, 3, 60, 25]),
        pytest.param((1, 144, 6), Effort(3, False), [70, 30], marks=pytest.mark.thorough),
    ],
)
def test_the_decoder_follows_the_model_level_for_level(run, shape, effort, means):
    code = lifted(*shape)
    levels = noisy_levels(code, means)
    levels[-1] = abs(levels[-1]) * (np.arange(levels.shape[1]) % 5 > 0)  # Zeros, some erased.
    options = {"code": code, "effort": effort, "implementation": run.implementation}
    beliefs, counts = run(decode_words, levels, **options)
    assert_follows_the_model(levels, code, effort, beliefs, counts)
    assert len(set(counts)) > 1 or not effort.early_stop


@pytest.mark.gpu
@pytest.mark.kernel
@pytest.mark.parametrize("early_stop", [True, False])
@pytest.mark.parametrize(
    "shape",
    [
        *[(1, 384, 46), (1, 384, 24), (1, 352, 4), (1, 256, 15), (1, 2, 46), (1, 208, 9)],
        *[(2, 384, 42), (2, 128, 42), (2, 15, 4), (2, 288, 20), (2, 36, 33)],
    ],
    ids=str,
)
def test_the_kernel_equals_xla_on_many_words_under_vmap(shape, early_stop):
    code, effort = lifted(*shape), Effort(12, early_stop)
    levels = noisy_levels(code, np.geomspace(2, 400, 7 * 191)[np.arange(7 * 191) * 500 % 1337])
    decode = functools.partial(decode_words, code=code, effort=effort)
    kernel, xla = (
        jax.jit(jax.vmap(functools.partial(decode, implementation=name)))(
            levels.reshape(7, 191, -1)
        )
        for name in ("pallas", "xla")
    )
    jax.tree.map(np.testing.assert_array_equal, kernel, xla)
    assert_follows_the_model(levels[:3], code, effort, kernel[0][0, :3], kernel[1][0, :3])


def test_beliefs_stay_where_half_precision_is_exact():
    for base_graph in (1, 2):
        code = lifted(base_graph, 2)
        certain = np.full(code.num_columns * 2, code.max_level)
        assert 1500 < min_sum.decode(certain, code, 5, False)[0].max() <= 2048
