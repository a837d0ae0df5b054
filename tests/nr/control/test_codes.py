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

MAX_CODED = 8192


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
    """Sizes, payloads and coded bits, padded with x."""
    sizes, data = np.zeros((count, 3), int), np.zeros((count, 1706), np.uint8)
    coded = np.full((count, MAX_CODED), codes.PLACEHOLDER_X, np.int8)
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
    return np.where(bits == codes.PLACEHOLDER_X, np.nan, 1 - 2 * bits).astype(np.float32)


@pytest.mark.parametrize("cases", [stored_words, words_of_slots])
def test_encoder_gives_the_reference_bits(cases):
    words, data, coded = as_table(cases())
    is_sent = np.arange(MAX_CODED) < words.num_coded_bits[:, None]
    np.testing.assert_array_equal(np.asarray(encode_any(data, words))[is_sent], coded[is_sent])


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30, np.inf])
@pytest.mark.parametrize("cases", [stored_words, words_of_slots])
def test_clean_words_are_ok_wherever_chance_would_seldom_explain_them(cases, scale):
    words, data, coded = as_table(cases())
    decoded = decode_any(np.float32(scale) * clean_llr(coded), words)
    np.testing.assert_array_equal(decoded.data, data)
    chance = 2.0 ** (words.num_bits - np.sum(coded != codes.PLACEHOLDER_X, axis=1))
    np.testing.assert_array_equal(decoded.ok, chance <= 0.01)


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
