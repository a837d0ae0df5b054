import functools
import json

import jax
import numpy as np
import pytest

from benchmarks import ldpc
from jaxphy import nr
from jaxphy.nr.coding.decoding import decode_rows
from jaxphy.nr.coding.encoding import encode_rows
from tests import vectors
from tests.nr.coding import plain
from tests.nr.coding.links import noisy_llr, signs

SMALL = nr.TransportBlock(size=200, num_coded_bits=288, modulation_order=4, code_rate=0.7)
BITS = np.random.default_rng(0).integers(0, 2, (8, SMALL.size), np.uint8)
decode = functools.partial(nr.decode, implementation="xla")


def slow_unless(quick, cases):
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]


def sionna_case(index):
    case, config = vectors.load(f"pusch/tb_{index:02}.npz")
    block = nr.TransportBlock.from_mcs(
        config["mcsIndex"],
        config["nrofPRBs"],
        num_layers=config["nrofLayers"],
        elements_per_prb=config["nrofREsPerPRB"],
        mcs_table=config["mcsTable"],
    )
    return case, config, (block, config["rnti"], config["dataScramblingIdentityPUSCH"])


@pytest.mark.parametrize("index", range(12))
def test_sionnas_blocks_match_bit_for_bit(index):
    case, config, coding = sionna_case(index)
    block = coding[0]
    layout = block.base_graph, block.num_code_blocks, block.lifting_size, block.num_filler_bits
    names = ("baseGraph", "nrofCodeBlocks", "liftingSize", "nrofFillerBits")
    assert layout == tuple(config[name] for name in names)
    assert block.code_block_lengths == tuple(case["code_block_lengths"])
    np.testing.assert_array_equal(nr.encode(case["tb_bits"], *coding), case["coded_bits"])


@pytest.mark.parametrize(
    "way", ["xla", pytest.param("pallas", marks=[pytest.mark.gpu, pytest.mark.kernel])]
)
@pytest.mark.parametrize("index", slow_unless([8], [0, 4, 6, 7, 8, 11]))
def test_sionnas_blocks_decode_and_a_ruined_code_block_is_found(index, way):
    case, _, coding = sionna_case(index)
    llr = np.stack([noisy_llr(case["coded_bits"], 0.1)] * 3)
    llr[1:, : coding[0].code_block_lengths[0]] *= np.float32([[0], [-1]])
    result = jax.device_get(nr.decode(llr, *coding, implementation=way))
    np.testing.assert_array_equal(result.bits[0], case["tb_bits"])
    np.testing.assert_array_equal(result.crc_ok, [True, False, False])
    np.testing.assert_array_equal(result.code_block_ok[:, 0], [True, False, False])
    assert result.code_block_ok[:, 1:].all()


@pytest.mark.parametrize("index", range(9))
def test_repetition_and_redundancy_versions_match_py3gpp(index):
    with np.load(vectors.ROOT / "tests/data/py3gpp/versions.npz") as file:
        config = json.loads(file["config"].item())[index]
        bits, coded = (
            np.unpackbits(file[f"{name}_{index}"], axis=-1) for name in ("bits", "coded")
        )
    identities = config.pop("rnti"), config.pop("n_id")
    block = nr.TransportBlock(**config)
    ours = nr.encode(bits, block, *identities, np.arange(4))
    np.testing.assert_array_equal(ours, coded[:, : block.num_coded_bits])


@pytest.mark.parametrize("name", ["lbrm_00", "lbrm_01", "lbrm_02", "dft_02", "dft_03"])
def test_limited_buffers_and_one_bit_a_symbol_match_nvidias_model(name):
    case, config = vectors.load(f"uplink/{name}.npz")
    block = nr.TransportBlock(
        config["tb_size"],
        config["num_coded_data_bits"],
        config["modulation_order"],
        config["code_rate_x1024"] / 1024,
        len(config["ports"]),
        config["lbrm_size"],
    )
    coding = block, config["rnti"], config["n_id"]
    np.testing.assert_array_equal(
        nr.encode(case["tb_bits"], *coding, config["rv"]), case["coded_bits"]
    )

    first = decode(
        signs(nr.encode(case["tb_bits"], *coding)) * (np.arange(block.num_coded_bits) % 16 == 0),
        *coding,
    )
    result = decode(signs(case["coded_bits"]), *coding, config["rv"], first.soft_buffer)
    assert result.crc_ok
    assert not first.crc_ok
    np.testing.assert_array_equal(result.bits, case["tb_bits"])


@pytest.mark.parametrize(
    "block",
    [
        nr.TransportBlock(24, 1152, 2, 0.03),
        nr.TransportBlock(24, 1151, 1, 0.03, lbrm_size=24),  # The buffer ends among the fillers.
        nr.TransportBlock(9224, 12012, 6, 0.8, 2),
        nr.TransportBlock(9224, 40016, 8, 0.8, 2, lbrm_size=11000),
    ],
)
def test_each_coded_bit_comes_from_and_goes_back_to_its_place(block):
    rng, versions = np.random.default_rng(0), np.arange(4)
    llr = rng.integers(-99, 99, block.num_coded_bits).astype(np.float32)
    expected = np.array([plain.recover(llr, block, rv=rv) for rv in versions])
    buffers = decode(llr, block, rv=versions).soft_buffer
    np.testing.assert_array_equal(buffers, expected[..., 2 * block.lifting_size :])

    bits = rng.integers(0, 2, block.size)
    whole = block.replace(num_coded_bits=16 * 6 * 400, modulation_order=2, lbrm_size=None)
    words = plain.recover(signs(nr.encode(bits, whole)), whole) < 0
    for rv, coded in enumerate(nr.encode(bits, block, rv=versions)):
        chosen = [word[at] for word, at in zip(words, plain.sources(block, rv), strict=True)]
        np.testing.assert_array_equal(coded, np.concatenate(chosen) ^ plain.flips(1, 1, len(coded)))


def test_a_traced_version_needs_no_new_trace_and_a_wrong_one_is_flagged():
    block = SMALL.replace(num_coded_bits=1200)

    @jax.jit
    @jax.vmap
    def round_trip(rv):
        coded = nr.encode(BITS[0], block, rv=rv)
        return coded, decode(1.0 - 2.0 * (coded & 1).astype("float32"), block, rv=rv).crc_ok

    coded, passed = round_trip(np.int32([0, 1, 2, 3, 4, -1]))
    np.testing.assert_array_equal(coded[:4], nr.encode(BITS[0], block, rv=np.arange(4)))
    assert (coded[4:] == 255).all()
    np.testing.assert_array_equal(passed, np.arange(6) < 4)


def test_with_a_wrong_traced_version_no_code_block_passes_from_the_buffer():
    llr = signs(nr.encode(BITS[0], SMALL))
    earlier = decode(llr, SMALL).soft_buffer
    result = jax.jit(lambda rv: decode(llr, SMALL, rv=rv, soft_buffer=earlier))(7)
    assert not result.crc_ok
    assert not result.code_block_ok.any()
    np.testing.assert_array_equal(result.soft_buffer, earlier)


def test_outside_jit_a_new_size_does_not_compile_the_coder_again():
    def round_trip(block):
        return decode(signs(nr.encode(np.ones(block.size, int), block)), block).crc_ok

    assert round_trip(SMALL)
    before = encode_rows._cache_size(), decode_rows._cache_size()
    assert all(round_trip(nr.TransportBlock.from_mcs(mcs, 1 + mcs)) for mcs in (1, 11, 27))
    assert (encode_rows._cache_size(), decode_rows._cache_size()) == before


def test_the_soft_buffer_is_linear_in_the_llrs():
    def total(llr, earlier):
        return (weights * decode(llr, SMALL, rv=3, soft_buffer=earlier).soft_buffer).sum()

    rng = np.random.default_rng(0)
    weights = rng.normal(size=SMALL.soft_buffer_shape).astype(np.float32)
    of_llr, of_earlier = jax.grad(total, (0, 1))(np.ones(288, np.float32), weights)
    places = plain.sources(SMALL, 3)[0] - 2 * SMALL.lifting_size
    np.testing.assert_allclose(of_llr, weights[0, places] * signs(plain.flips(1, 1, 288)))
    np.testing.assert_allclose(of_earlier, weights)


@pytest.mark.parametrize(
    ("mcs", "num_prb", "table"),
    [
        (0, 1, "qam64"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (0, 275, "qam64LowSE"),
                (2, 107, "qam64"),
                (28, 1, "qam64"),
                (27, 275, "qam256"),
            ]
        ),
    ],
)
def test_the_extremes_of_the_tables_make_the_round_trip(mcs, num_prb, table):
    block = nr.TransportBlock.from_mcs(mcs, num_prb, num_layers=1 + num_prb // 90, mcs_table=table)
    bits = np.random.default_rng(mcs).integers(0, 2, block.size)
    result = nr.decode(signs(nr.encode(bits, block, 65535, 1023)), block, 65535, 1023)
    assert result.crc_ok
    np.testing.assert_array_equal(result.bits, bits)


def test_retransmissions_that_fail_alone_decode_together():
    first = decode(noisy_llr(nr.encode(BITS, SMALL), 0.75), SMALL)
    assert not first.crc_ok.any()
    # Another allocation and modulation, and only parity.
    again = SMALL.replace(num_coded_bits=480, modulation_order=2)
    llr = noisy_llr(nr.encode(BITS, again, rv=2), 0.75, seed=1)
    together = decode(llr, again, rv=2, soft_buffer=first.soft_buffer)
    assert together.crc_ok.all()
    np.testing.assert_array_equal(together.bits, BITS)

    alone = decode(llr, again, rv=2, soft_buffer=np.zeros_like(first.soft_buffer))
    np.testing.assert_allclose(together.soft_buffer, first.soft_buffer + alone.soft_buffer)
    spoiled = np.array(first.soft_buffer)
    spoiled[0, 0, 5] = np.nan
    result = decode(llr, again, rv=2, soft_buffer=spoiled)
    np.testing.assert_array_equal(result.crc_ok, np.arange(8) > 0)


def test_zeros_and_nan_never_pass_but_a_block_of_zeros_does():
    llr = 9 * signs(nr.encode(np.zeros_like(BITS), SMALL))
    llr[1], llr[2], llr[3] = 0.0, -0.0, np.nan
    llr[4, 100] = np.nan
    llr[5, 40:] = 0
    llr[6] *= np.inf
    llr[7, ::41] = 0
    result = jax.device_get(decode(llr, SMALL))
    np.testing.assert_array_equal(result.crc_ok, [1, 0, 0, 0, 0, 0, 1, 1])
    np.testing.assert_array_equal(result.code_block_ok[:, 0], result.crc_ok)
    assert np.isfinite(result.soft_buffer).all()


def test_erasures_in_a_block_of_zeros_do_not_stop_the_decoder_early():
    llr = 9 * signs(nr.encode(np.zeros_like(BITS), SMALL))
    llr[np.arange(8), 30 * np.arange(8)] = 0
    assert decode(llr, SMALL).crc_ok.all()


@pytest.mark.parametrize("scale", [1e-20, 1e-3, 1, 1e3, 1e20])
def test_llrs_of_any_scale_decode(scale):
    llr = noisy_llr(nr.encode(BITS, SMALL), 0.2)
    assert (llr * signs(nr.encode(BITS, SMALL)) < 0).sum() > 20
    np.testing.assert_array_equal(decode(scale * llr, SMALL).bits, BITS)


@pytest.mark.optimized
def test_noisy_llrs_that_are_all_large_keep_their_soft_information():
    block = nr.TransportBlock(1000, 2000, 2, 0.5)
    bits = np.random.default_rng(0).integers(0, 2, (16, block.size))
    llr = noisy_llr(nr.encode(bits, block), 0.64)
    assert not nr.decode(np.sign(llr), block).crc_ok.any()
    three_bits = (np.sign(llr) * (16 + 32 * np.minimum(abs(llr) // 2, 3))).astype(np.int8)
    one_all_but_zero = np.where(np.arange(2000) == 7, 1e-7, 100 * llr)
    for large in (three_bits, one_all_but_zero, 1e4 * llr, 1e20 * llr):
        np.testing.assert_array_equal(nr.decode(large, block).bits, bits)


@pytest.mark.optimized
def test_true_llrs_of_a_high_rate_in_fading_decode_as_they_are():
    """Most are large, and the few small ones hold all the doubt."""
    block, rng = nr.TransportBlock(4000, 4320, 2, 0.93), np.random.default_rng(0)
    coded = nr.encode(rng.integers(0, 2, (8, block.size)), block)
    llr = noisy_llr(coded, 10**-1.63 / rng.exponential(size=(8, 2160)).repeat(2, axis=1))
    words = np.array([plain.recover(own, block)[0] for own in llr])
    assert all(plain.min_sum(word, block, 20, True, scale=1)[1] for word in words)
    assert nr.decode(llr, block).crc_ok.all()


@pytest.mark.optimized
def test_a_weak_part_decodes_however_strong_the_rest_is():
    block, rng = nr.TransportBlock(4000, 4320, 2, 0.93), np.random.default_rng(1)
    coded = nr.encode(rng.integers(0, 2, (8, block.size)), block)
    is_weak = np.arange(4320) % 96 < 12
    for variance in (0.1, 1e-2, 1e-4, 1e-8):
        llr = noisy_llr(coded, np.where(is_weak, 0.5, variance))
        words = np.array([plain.recover(own, block)[0] for own in llr])
        assert plain.belief_propagation(words, block, 20).all()
        assert nr.decode(llr, block).crc_ok.all()


def decode_both(first, second, block, rv):
    return nr.decode(second, block, rv=rv, soft_buffer=nr.decode(first, block).soft_buffer)


@pytest.mark.optimized
@pytest.mark.parametrize(
    ("num_heard", "variance", "rv"), [(2000, 2.8, 1), (2000, 7.5, 2), (300, 0.5, 1)]
)
def test_a_strong_retransmission_of_parity_does_not_drown_the_first(num_heard, variance, rv):
    block = nr.TransportBlock(1000, 2000, 2, 0.5)
    bits = np.random.default_rng(3).integers(0, 2, (16, block.size))
    first = noisy_llr(nr.encode(bits, block), variance) * (np.arange(2000) < num_heard)
    for strong in (0.2, 1e-2, 1e-6):
        second = noisy_llr(nr.encode(bits, block, rv=rv), strong, seed=1)
        word = plain.recover(first[0], block) + plain.recover(second[0], block, rv=rv)
        assert plain.belief_propagation(word, block, 20).all()
        result = decode_both(first, second, block, rv)
        np.testing.assert_array_equal(result.bits, bits)


@pytest.mark.optimized
def test_a_weak_start_decodes_beside_a_strong_rest_that_is_longer_than_the_message():
    block = nr.TransportBlock(4000, 6000, 2, 0.67)
    coded = nr.encode(np.random.default_rng(4).integers(0, 2, (8, block.size)), block)
    llr = noisy_llr(coded, np.where(np.arange(6000) < 1500, 2, 1e-4))
    words = np.array([plain.recover(own, block)[0] for own in llr])
    assert plain.belief_propagation(words, block, 20).all()
    assert nr.decode(llr, block).crc_ok.all()


@pytest.mark.optimized
@pytest.mark.parametrize(
    ("block", "variance"),
    [
        (nr.TransportBlock(1000, 2000, 2, 0.5), 0.72),
        (nr.TransportBlock(4000, 4500, 2, 0.89), 0.228),
    ],
)
def test_llrs_in_other_units_lose_hardly_more_blocks_near_the_limit(block, variance):
    coded = nr.encode(np.random.default_rng(2).integers(0, 2, (64, block.size)), block)
    llr = noisy_llr(coded, variance, seed=2)
    num_lost = (~nr.decode(llr, block).crc_ok).sum()
    assert 2 <= num_lost <= 16
    integers = np.clip(np.round(4 * llr), -127, 127).astype(np.int8), (256 * llr).astype(np.int16)
    for other in (*integers, 0.01 * llr, 0.3 * llr, 1e9 * llr):
        assert (~nr.decode(other, block).crc_ok).sum() <= num_lost + 5


@pytest.mark.optimized
@pytest.mark.parametrize("part", ["jammed", "first transmission"])
def test_llrs_in_other_units_decode_though_a_part_is_far_weaker_than_the_rest(part):
    block = nr.TransportBlock(1000, 2000, 2, 0.5)
    bits = np.random.default_rng(5).integers(0, 2, (16, block.size))
    if part == "jammed":
        first = noisy_llr(nr.encode(bits, block), np.where(np.arange(2000) % 50 < 15, 1e3, 0.29))
        second = 0 * first
    else:
        first = noisy_llr(nr.encode(bits, block), 7.5)
        second = noisy_llr(nr.encode(bits, block, rv=2), 1e-2, seed=1)
    pairs = zip(first, second, strict=True)
    words = [plain.recover(a, block)[0] + plain.recover(b, block, rv=2)[0] for a, b in pairs]
    assert plain.belief_propagation(np.array(words), block, 20).all()
    for scale in (1e-6, 1 / 256, 1 / 32, 1 / 8, 1, 100, 1e6):
        result = decode_both(scale * first, scale * second, block, rv=2)
        np.testing.assert_array_equal(result.bits, bits)


@pytest.mark.optimized
def test_small_llrs_decode_however_strong_a_retransmission_of_parity_is():
    block = nr.TransportBlock(1000, 2000, 2, 0.5)
    bits = np.random.default_rng(6).integers(0, 2, (16, block.size))
    first = noisy_llr(nr.encode(bits, block), 4)
    for variance in (0.1, 1e-2, 1e-3, 1e-6):
        second = noisy_llr(nr.encode(bits, block, rv=2), variance, seed=1)
        for scale in (1 / 256, 1 / 32, 1 / 8, 1):
            result = decode_both(scale * first, scale * second, block, rv=2)
            assert result.crc_ok.all(), (variance, scale)


@pytest.mark.optimized
@pytest.mark.parametrize("size", [288, 456, 528])
def test_small_llrs_decode_where_the_fillers_are_too_few_to_start_from(size):
    block = nr.TransportBlock(size, 2 * size, 2, 0.5)
    bits = np.random.default_rng(8).integers(0, 2, (16, block.size))
    first = noisy_llr(nr.encode(bits, block), 2.5)
    second = noisy_llr(nr.encode(bits, block, rv=1), 1e-2, seed=1)
    for scale in (1, 1 / 8, 1 / 32):
        result = decode_both(scale * first, scale * second, block, rv=1)
        np.testing.assert_array_equal(result.bits, bits)


@pytest.mark.optimized
@pytest.mark.parametrize(("size", "length", "variance"), [(1000, 4000, 0.55), (176, 768, 0.9)])
def test_a_first_transmission_of_noise_does_not_spoil_a_second_that_decodes_alone(
    size, length, variance
):
    block = nr.TransportBlock(size, length, 2, 0.25)
    bits = np.random.default_rng(8).integers(0, 2, (16, block.size))
    second = noisy_llr(nr.encode(bits, block, rv=1), variance, seed=1)
    assert nr.decode(second, block, rv=1).crc_ok.all()
    for loud in (1e2, 1e3, 1e4, 1e5):
        first = noisy_llr(nr.encode(bits, block), loud)
        assert decode_both(first, second, block, rv=1).crc_ok.all(), loud


@pytest.mark.optimized
def test_a_small_block_decodes_from_its_later_parity_alone_in_any_unit():
    block = nr.TransportBlock(176, 768, 2, 0.25)
    bits = np.random.default_rng(8).integers(0, 2, (16, block.size))
    llr = noisy_llr(nr.encode(bits, block, rv=2), 0.9)
    for scale in (1e-3, 1, 16, 1e6):
        np.testing.assert_array_equal(nr.decode(scale * llr, block, rv=2).bits, bits)


@pytest.mark.optimized
def test_a_weak_part_near_what_the_code_can_spare_decodes_however_strong_the_rest_is():
    block = nr.TransportBlock(1000, 1400, 2, 0.72)
    coded = nr.encode(np.random.default_rng(9).integers(0, 2, (16, block.size)), block)
    for variance in (0.1, 0.03, 1e-2, 1e-3):
        llr = noisy_llr(coded, np.where(np.arange(1400) < 210, 2.5, variance))
        assert nr.decode(llr, block).crc_ok.all(), variance


@pytest.mark.optimized
def test_int8_llrs_that_are_certain_or_jammed_keep_what_the_jammed_ones_hold():
    block = nr.TransportBlock(1000, 1500, 2, 0.67)
    coded = nr.encode(np.random.default_rng(7).integers(0, 2, (128, block.size)), block)
    llr = noisy_llr(coded, np.where(np.arange(1500) % 100 < 30, 3, 0.04))
    integers = np.clip(np.round(4 * llr), -127, 127).astype(np.int8)
    in_true_units, as_given = (
        (~nr.decode(x, block).crc_ok).sum() for x in (integers / 4, integers)
    )
    assert 4 <= in_true_units <= 32
    assert as_given <= in_true_units + len(llr) // 8


def test_an_infinite_llr_does_not_keep_small_ones_from_being_scaled():
    coded = nr.encode(BITS, SMALL)
    llr = 1e-3 * noisy_llr(coded, 0.2)
    llr[:, 7] = np.inf * signs(coded)[:, 7]
    np.testing.assert_array_equal(decode(llr, SMALL).bits, BITS)


def test_identities_batch_and_traced_mistakes_come_back_as_data():
    rnti = np.int32([[5], [65536]])
    coded = jax.jit(nr.encode)(BITS[:2] * np.uint8([[1], [2]]), SMALL, rnti)
    np.testing.assert_array_equal(coded[0, 0], nr.encode(BITS[0], SMALL, 5))
    assert (np.asarray(coded).reshape(4, -1)[1:] == 255).all()
    assert np.isnan(nr.modulate(coded[0, 0], 4)).sum() == 0
    assert np.isnan(jax.jit(nr.modulate, static_argnums=1)(coded[1], 4)).all()

    # 65541 would wrap to the same sequence as 5.
    result = jax.jit(jax.vmap(decode, (None, None, 0)))(
        signs(coded[0, 0]), SMALL, np.int32([5, 6, 65541])
    )
    np.testing.assert_array_equal(result.crc_ok, [True, False, False])


def test_blocks_decode_on_a_mesh_with_explicit_axes():
    mesh = jax.make_mesh((1,), ("slots",), (jax.sharding.AxisType.Explicit,))
    llr = signs(nr.encode(BITS, SMALL))
    with jax.set_mesh(mesh):
        result = nr.decode(jax.device_put(llr, jax.P("slots")), SMALL)
    np.testing.assert_array_equal(result.bits, BITS)


def test_an_empty_batch_gives_empty_results():
    coded = nr.encode(BITS[:0], SMALL)
    assert nr.decode(signs(coded), SMALL).bits.shape == (0, SMALL.size)


@pytest.mark.slow
@pytest.mark.parametrize(("num_iterations", "loss_db"), [(10, 0.3), (20, 0.0)])
@pytest.mark.optimized
def test_ten_percent_errors_are_near_sionnas_belief_propagation(num_iterations, loss_db):
    # Sionna 2.2.0's default decoder, 20 flooding iterations, lost 323, 66 and 7 of 800 words at
    # 1.0, 1.1 and 1.2 dB.
    bits, llr = ldpc.noisy_words(jax.random.key(0), 200, 1.09 + loss_db)
    result = jax.device_get(nr.decode(llr, ldpc.BLOCK, num_iterations=num_iterations))
    np.testing.assert_array_equal(result.crc_ok, (result.bits == bits).all(axis=1))
    assert result.crc_ok.mean() > 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nr.encode(BITS[:, 1:], SMALL), r"\[\.\.\., 200\]"),
        (lambda: nr.encode(signs(BITS), SMALL), "only 0 and 1, got -1"),
        (lambda: nr.encode(BITS, SMALL, rnti=2**32 + 1), "rnti must be in"),
        (lambda: nr.encode(BITS, SMALL, n_id=1024), "n_id must be in"),
        (lambda: nr.encode(BITS, SMALL, rv=4), "rv must be in"),
        (lambda: nr.encode(BITS, SMALL, rnti=[1, 2, 3]), "must broadcast"),
        (lambda: nr.encode(BITS, 200), "TransportBlock"),
        (lambda: nr.decode(np.ones(288, np.uint8), SMALL), "1.0 - 2.0 . bits"),
        (lambda: nr.decode(np.ones(288, complex), SMALL), "real numbers"),
        (lambda: nr.decode(np.ones(287), SMALL), "num_coded_bits"),
        (lambda: nr.decode(np.ones(288), SMALL, soft_buffer=np.ones(288)), "soft_buffer_shape"),
        (lambda: nr.decode(np.ones(288), SMALL, num_iterations=0), "num_iterations"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
