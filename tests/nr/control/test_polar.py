"""The polar code's rules and its list decoder, against plain models of both."""

import jax
import numpy as np
import pytest

from benchmarks import polar as benchmark
from jaxphy.nr.control import codes, polar_code
from jaxphy.nr.control.triangle import Triangle
from tests.nr.control.test_codes import clean_llr, encode, random_data, read, words_of


@pytest.mark.parametrize("sizes", [range(18, 300), [8192, 1_000_405, 1_000_406, 1_467_648]])
def test_triangle_is_written_by_rows_and_read_by_columns(sizes):
    for size in sizes:
        side = next(t for t in range(size) if t * (t + 1) // 2 >= size)
        cells = np.full((side, side), size)
        cells[np.tri(side, dtype=bool)[::-1]] = np.arange(side * (side + 1) // 2)
        columns = cells.T.ravel()
        written, read = columns[columns < size], np.arange(size, dtype=np.int32)
        triangle = Triangle.holding(np, np.int32(size))
        np.testing.assert_array_equal(triangle.written_at(np, read), written)
        np.testing.assert_array_equal(triangle.read_at(np, written), read)


def textbook_list(llr, roles):
    """Tal and Vardy's list of 8, with min-sum LLRs and every input in turn, the best first."""

    def descend(llr, inputs, metric):
        """Also returns each survivor's codeword, and the path that it came from."""
        half, path = llr.shape[1] // 2, np.arange(len(llr))
        if half == 0:
            role, position = roles[inputs.shape[1]], inputs.shape[1]
            if role == "message":
                path, bit = np.repeat(path, 2), np.tile([0, 1], len(path))
            else:
                summed = (roles[:position] == "message") & (np.arange(position) % 5 == position % 5)
                bit = inputs @ summed % 2 * (role == "parity")
            metric = metric[path] + np.maximum((2 * bit - 1) * llr[path, 0], 0)
            best = np.argsort(metric)[:8]
            return np.c_[inputs[path], bit][best], metric[best], bit[best, None], path[best]
        a, b = llr[:, :half], llr[:, half:]
        inputs, metric, left, path = descend(
            np.sign(a * b) * np.minimum(abs(a), abs(b)), inputs, metric
        )
        inputs, metric, right, kept = descend(b[path] + (1 - 2 * left) * a[path], inputs, metric)
        return inputs, metric, np.c_[left[kept] ^ right, right], path[kept]

    return descend(llr[None], np.zeros((1, 0), int), np.zeros(1))[0][:, roles == "message"]


def textbook_decode(llr, num_bits):
    """The tables are the library's, which the encoder's vectors check."""
    sizes = np.array([[num_bits], [len(llr)], [0], [0]], np.int32)
    code, turns = polar_code.Code.of(np, polar_code.Segments(*sizes)), np.arange(len(llr))
    length, bits = code.length.item(), code.sent_bit(np, turns[None])[0]
    is_message, is_parity = (x[0] for x in polar_code.input_roles(np, code, length))
    soft = np.full(length, 0.0 if code.num_punctured.item() else 1e9)
    soft[bits] = 0
    np.add.at(soft, bits, llr[Triangle.holding(np, np.int32(len(llr))).read_at(np, turns)])
    roles = np.select([is_message, is_parity], ["message", "parity"], "frozen")
    generator = [1, 1, 0, 0, 0, 0, 1] if num_bits < 20 else [1, 1, 1, 0, 0, 0, 1, 0, 0, 0, 0, 1]

    def passes(message):
        message = message.copy()
        for place in range(num_bits):
            message[place : place + len(generator)] ^= message[place] * np.array(generator)
        return not message.any()

    messages = textbook_list(soft, roles)
    return next(filter(passes, messages), messages[0])[:num_bits]


def noisy_slots(words, num_slots, eb_n0_db):
    rng, length = np.random.default_rng(0), words.num_coded_bits.max()
    data = random_data(rng, words, num_slots)
    coded = jax.jit(jax.vmap(lambda x: encode(x, words, words.num_bits.max(), length)))(data)
    amplitude = np.sqrt(2 * words.num_bits / words.num_coded_bits * 10 ** (eb_n0_db / 10))
    llr = amplitude[:, None] * clean_llr(np.asarray(coded)) + rng.normal(size=coded.shape)
    return data, llr.astype(np.float32)


def decode(llr, words, max_bits, implementation):
    return jax.vmap(
        lambda x: codes.decode_words(read, x, words, max_bits, implementation=implementation)
    )(llr)


def test_list_decoder_is_the_textbooks_even_when_it_errs(run):
    """With parity bits, repetition, puncturing, and shortening that leaves a frozen input last."""
    words = words_of((12, 32, 1), (15, 300, 2), (20, 96, 6), (42, 97, 1), (0, 2, 2))
    data, llr = noisy_slots(words, 6, eb_n0_db=1.0)
    decoded = run(lambda llr: decode(llr, words, 42, run.implementation), llr)
    assert 0.3 < np.mean((decoded.data == data)[:, :4].all(axis=-1)) < 0.9
    for slot, word in np.ndindex(6, 4):
        num_bits = words.num_bits[word]
        expected = textbook_decode(llr[slot, word, : words.num_coded_bits[word]], num_bits)
        np.testing.assert_array_equal(np.unpackbits(decoded.data[slot, word])[:num_bits], expected)


@pytest.mark.thorough
def test_kernel_agrees_with_xla_on_traced_sizes_and_on_ties(run_kernel):
    sizes = [(13, 40, 1), (19, 1000, 2), (0, 2, 2), (100, 300, 2), (361, 1089, 1), (5, 40, 2)]
    if run_kernel.name == "gpu":
        sizes = 50 * [*sizes, (1012, 1086, 1), (1706, 4000, 2), (20, 120, 6)]
    words = words_of(*sizes)
    llr = noisy_slots(words, 2, eb_n0_db=2.0)[1]
    llr[1] = np.sign(llr[1])
    expected = jax.jit(decode, static_argnums=(2, 3))(llr, words, 1706, "xla")
    decoded = run_kernel(decode, llr, words, max_bits=1706, implementation="pallas")
    assert 0 < np.sum(expected.ok) < np.sum(2 * (words.num_bits > 0))
    jax.tree.map(np.testing.assert_array_equal, decoded, expected)


@pytest.mark.slow
def test_benchmark_gives_rows(monkeypatch):
    monkeypatch.setattr(benchmark.timing, "_MIN_REPEATS", 2)
    assert benchmark.time_row("one", [(20, 120)], num_slots=1, is_traced=False)[0] == "one"
    # With one bit the code is BPSK, which errs once in 100 at 4.32 dB.
    assert float(benchmark.detection_row((1, 12), 2**15)[4]) == pytest.approx(4.32, abs=0.3)
