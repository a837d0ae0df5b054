"""The codes of control information, against the vectors and against noise."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy.nr.control import codes
from jaxphy.nr.control.codes import ControlWords
from tests import vectors

MAX_CODED, UNSENT = 8192, -3


def words_of(*sizes):
    return ControlWords(*np.array(sizes, np.int32).T)


def read(llr, word, index):
    return jnp.asarray(llr).at[word, index].get(mode="fill", fill_value=np.nan)


def encode(data, words, max_bits, length):
    word, index = np.indices((len(data), length), np.int32, sparse=True)
    return codes.coded_bits(codes.encode_words(data, words, max_bits), word, index)


encode_any = jax.jit(functools.partial(encode, max_bits=1706, length=MAX_CODED))
decode_any = jax.jit(functools.partial(codes.decode_words, read, max_bits=1706))


def stored_words():
    stored = vectors.arrays("uplink/codes.npz")
    for n, config in enumerate(json.loads(stored["config"].item())):
        yield stored[f"bits_{n:02}"], stored[f"coded_{n:02}"], config["modulation_order"]


def words_of_slots():
    for n in range(18):
        case, config = vectors.load(f"uplink/uci_{n:02}.npz")
        for part in ("ack", "csi1", "csi2"):
            yield case[f"{part}_bits"], case[f"{part}_coded"], config["modulation_order"]


def as_table(cases, count=64):
    """Sizes, payloads and coded bits, padded with `UNSENT`."""
    sizes, data = np.zeros((count, 3), int), np.zeros((count, 1706), np.uint8)
    coded = np.full((count, MAX_CODED), UNSENT, np.int8)
    for n, (bits, sent, order) in enumerate(cases):
        sizes[n], data[n, : len(bits)], coded[n, : len(sent)] = (
            (len(bits), len(sent), order),
            bits,
            sent,
        )
    return words_of(*sizes), np.packbits(data, axis=1), coded


def clean_llr(coded):
    """NaN wherever the decoder must not look."""
    bits = np.where(coded == codes.PLACEHOLDER_Y, np.roll(coded, 1, axis=-1), coded)
    return np.where(bits == UNSENT, np.nan, np.where(bits == 1, -1, 1)).astype(np.float32)


@pytest.mark.parametrize("cases", [stored_words, words_of_slots])
def test_encoder_gives_the_reference_bits(cases):
    words, data, coded = as_table(cases())
    is_sent = np.arange(MAX_CODED) < words.num_coded_bits[:, None]
    np.testing.assert_array_equal(np.asarray(encode_any(data, words))[is_sent], coded[is_sent])


@pytest.mark.parametrize(
    ("cases", "scale"), [(stored_words, 1), (words_of_slots, 1e-30), (words_of_slots, np.inf)]
)
def test_clean_words_are_ok_wherever_chance_would_seldom_explain_them(cases, scale):
    words, data, coded = as_table(cases())
    decoded = decode_any(np.float32(scale) * clean_llr(coded), words)
    np.testing.assert_array_equal(decoded.data, data)
    chance = 2.0 ** (words.num_bits - np.sum(coded != UNSENT, axis=1))
    np.testing.assert_array_equal(decoded.ok, chance <= 0.01)


@pytest.mark.slow
def test_known_sizes_give_what_traced_ones_do():
    words, data, coded = as_table(stored_words())
    is_sent = np.arange(MAX_CODED) < words.num_coded_bits[:, None]
    ours = jax.jit(lambda data: encode(data, words, 1706, MAX_CODED))(data)
    np.testing.assert_array_equal(np.asarray(ours)[is_sent], coded[is_sent])
    llr = clean_llr(coded) + np.random.default_rng(0).normal(0, 0.7, coded.shape).astype(np.float32)
    known = jax.jit(lambda llr: codes.decode_words(read, llr, words, 1706))(llr)
    jax.tree.map(np.testing.assert_array_equal, known, decode_any(llr, words))


MIX = words_of((1, 48, 4), (0, 0, 2), (7, 64, 2), (12, 240, 6), (20, 120, 6))


def round_trip(data, words):
    coded = encode(data, words, 20, 240).astype(jnp.float32)
    llr = 1 - 2 * jnp.where(coded == codes.PLACEHOLDER_Y, jnp.roll(coded, 1, axis=1), coded)
    return codes.decode_words(read, llr, words, 20)


def random_data(rng, words, *batch):
    num_bits = np.asarray(words.num_bits)[:, None]
    bits = rng.integers(0, 2, (*batch, len(num_bits), num_bits.max()), np.uint8)
    return np.packbits(bits * (np.arange(num_bits.max()) < num_bits), axis=-1)


@pytest.mark.smoke
def test_slots_are_mapped_over():
    data = random_data(np.random.default_rng(0), MIX, 3)
    decoded = jax.jit(jax.vmap(lambda data: round_trip(data, MIX)))(data)
    np.testing.assert_array_equal(decoded.data, data)
    np.testing.assert_array_equal(decoded.ok, [MIX.num_bits > 0] * 3)


@pytest.mark.slow
@pytest.mark.parametrize("is_traced", [False, True])
def test_slots_differ_between_devices_with_x64(is_traced):
    shifts = np.arange(4) * is_traced
    data = random_data(np.random.default_rng(0), MIX, 4)
    data = np.stack([np.roll(x, shift, axis=0) for x, shift in zip(data, shifts, strict=True)])
    words = ControlWords(*(np.stack([np.roll(x, shift) for shift in shifts]) for x in MIX))
    mesh, split = jax.make_mesh((2,), ("slot",), devices=jax.devices("cpu")[:2]), jax.P("slot")
    each = jax.vmap(lambda data, words: round_trip(data, words if is_traced else MIX))
    with jax.enable_x64(True):
        on_mesh = jax.device_put((data, words), jax.NamedSharding(mesh, split))
        decoded = jax.jit(jax.shard_map(each, mesh=mesh, out_specs=split))(*on_mesh)
    np.testing.assert_array_equal(decoded.data, data)
    np.testing.assert_array_equal(decoded.ok, words.num_bits > 0)


def test_a_nan_or_silence_is_not_ok_and_spares_the_other_words():
    words, data, coded = as_table(words_of_slots())
    llr = clean_llr(coded)
    expected = np.array(decode_any(llr, words).ok)
    llr[0::4, 1], llr[1::4], expected[0::4], expected[1::4] = np.nan, 0, False, False
    decoded = decode_any(llr, words)
    np.testing.assert_array_equal(decoded.ok, expected)
    np.testing.assert_array_equal(decoded.data[2::4], data[2::4])


def test_a_word_that_does_not_fit_is_padding():
    too_tight = [(3, 2, 2), (12, 20, 2), (19, 27, 1), (20, 30, 2), (1706, 1727, 1)]
    enough = [(o, e + 1, 1) for o, e, _ in too_tight] + [(0, 0, 2)] * 54
    words = words_of(*too_tight, *enough)
    np.testing.assert_array_equal(codes.fits(np, words), np.arange(64) >= 5)
    decoded = decode_any(-np.ones((64, MAX_CODED), np.float32), words)
    assert not decoded.ok[:5].any()
    assert not decoded.data[:5].any()


@pytest.mark.optimized
def test_short_words_get_the_likeliest_payload():
    rng = np.random.default_rng(0)
    for size in (2, 42, 6), (7, 210, 2):
        every = np.unpackbits(np.arange(2 ** size[0], dtype=np.uint8)[:, None], axis=1)
        data, words = np.packbits(every[:, -size[0] :], axis=1), words_of(*[size] * len(every))
        coded = jax.jit(encode, static_argnums=(2, 3))(data, words, 7, size[1])
        llr = rng.normal(size=coded.shape).astype(np.float32)
        decoded = jax.jit(functools.partial(codes.decode_words, read, max_bits=7))(llr, words)
        scores = llr @ np.nan_to_num(clean_llr(np.asarray(coded))).T
        np.testing.assert_array_equal(decoded.data, data[scores.argmax(axis=1)])


@pytest.mark.slow
@pytest.mark.optimized
def test_a_million_copies_add_up():
    words = words_of((2, 1_000_000, 2), (20, 1_000_002, 6))
    rng = np.random.default_rng(0)
    data = random_data(rng, words)
    coded = np.asarray(jax.jit(lambda data: encode(data, words, 20, 1_000_002))(data))
    llr = clean_llr(coded) + rng.normal(0, 70, coded.shape).astype(np.float32)
    decoded = jax.jit(lambda llr: codes.decode_words(read, llr, words, 20))(llr)
    np.testing.assert_array_equal(decoded.data, data)
    assert decoded.ok.all()


def share_of_noise_ok(words, num_slots, **options):
    """Of Gaussian, hard and heavy-tailed LLRs."""
    rng, shape = np.random.default_rng(0), (num_slots, len(words[0]), words.num_coded_bits.max())
    each = jax.jit(jax.vmap(lambda llr: codes.decode_words(read, llr, words, 20, **options).ok))
    kinds = rng.normal(size=shape), rng.choice([-1, 1], shape), rng.standard_cauchy(shape)
    return np.array([np.mean(each(llr.astype(np.float32)), axis=0) for llr in kinds])


@pytest.mark.optimized
def test_noise_passes_for_a_short_word_less_often_than_asked_but_not_far_less():
    words = words_of((1, 8, 2), (1, 400, 4), (2, 48, 6), (5, 20, 2), (7, 300, 2))
    share = share_of_noise_ok(words, 4000, false_alarm=0.05)
    assert share.max() < 0.05
    assert share.max(axis=0).min() > 0.005


@pytest.mark.slow
@pytest.mark.optimized
def test_noise_does_not_pass_for_a_polar_word():
    """The CRCs alone would pass about 360 and 12 of these."""
    assert not share_of_noise_ok(words_of((12, 60, 2), (20, 64, 2)), 1000).any()
