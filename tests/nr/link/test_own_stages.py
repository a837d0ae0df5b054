"""The stages by themselves, functions of the user's in their place, and what a result offers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from tests.reference import error_db, noise

GROUP = nr.UeGroup(nr.Dmrs((2, 11), 1, 1, 1), 2, ports=(0, 1), layers_per_ue=(1, 1), num_symbols=13)
PUSCH = nr.Pusch(GROUP, (12, 3), rv=(0, 2))
STILL = (
    (np.eye(3, 2) + 0.2 * noise((3, 2)))[..., None, None].repeat(24, axis=-1).astype(np.complex64)
)
KEYS = jax.random.split(jax.random.key(0), 2)
# With the true channel and no second look, little is compiled besides what is tested.
OPTIONS = {"correct_frequency_offset": False, "implementation": "xla"}


@functools.cache
def slots():
    bits = nr.random_bits(KEYS, PUSCH)
    return bits, nr.apply_channel(KEYS, nr.transmit(bits, PUSCH), STILL, 20.0)


def receive(**options):
    return nr.receive(slots()[1], PUSCH, STILL, **OPTIONS, **options)


def equalizer(rx_grid, h, noise_var, **others):
    found = nr.equalize(rx_grid, h, noise_var, **others, method="irc", implementation="xla")
    return found.symbols, found.noise_var


def detector(rx_grid, h, noise_var, *, modulation_order, **others):
    symbols, variances = equalizer(rx_grid, h, noise_var, **others)
    qam16, qpsk = (nr.demap(symbols[..., None], variances[..., None], order) for order in (4, 2))
    return jnp.where(modulation_order[..., None, None, None] == 4, qam16, jnp.tile(qpsk, 2))


def test_a_result_offers_what_the_stages_give_by_themselves():
    (bits, rx_grid), result = slots(), receive()
    jax.tree.map(np.testing.assert_array_equal, result.bits[0], bits[0])
    np.testing.assert_array_equal(result.h, np.broadcast_to(STILL, (2, 3, 2, 14, 24)))
    equalized = nr.equalize(rx_grid, STILL, result.noise_var, implementation="xla")
    for ue, data in enumerate(nr.extract_symbols(equalized, GROUP)):
        block = PUSCH.blocks[ue]
        llr = nr.demap(data.symbols, data.noise_var, block.modulation_order)
        decoded = nr.decode(llr, block, 1 + ue, rv=PUSCH.rv[ue], implementation="xla")
        assert error_db(result.equalized[ue].symbols, data.symbols) < -100
        assert error_db(result.llr[ue], llr) < -100
        assert error_db(result.soft_buffer[ue], decoded.soft_buffer) < -100
        np.testing.assert_array_equal(result.code_block_ok[ue], decoded.code_block_ok)
        np.testing.assert_array_equal(result.num_iterations[ue], decoded.num_iterations)
        sinr_db = 10 * np.log10(np.mean(1 / data.noise_var, axis=-1))
        np.testing.assert_allclose(result.equalized_sinr_db[:, ue], sinr_db, atol=1e-3)


def test_a_result_holds_nothing_as_large_as_its_llrs_until_they_are_used():
    pusch = nr.Pusch(nr.UeGroup(nr.Dmrs((2, 11)), 273, ports=range(4)), 16)
    result = jax.eval_shape(nr.receive, jax.ShapeDtypeStruct((4, 14, 3276, 2), np.float16), pusch)
    held = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(result))
    assert held < 4 * pusch.blocks[0].num_coded_bits


def test_the_data_mask_picks_what_extract_symbols_gives_of_a_plain_array():
    mask, grid = nr.data_mask(GROUP), noise((2, 14, 24))
    assert mask.sum(axis=1).tolist() == [24, 24, 12, *[24] * 8, 12, 24, 0]
    assert not mask[2, ::2].any()
    np.testing.assert_allclose(nr.extract_symbols(grid, GROUP), grid[:, mask], rtol=1e-6)


@pytest.mark.parametrize(
    ("own", "named"),
    [
        ({"equalizer": equalizer}, {"equalizer": "irc"}),
        ({"detector": detector}, {"equalizer": "irc"}),
        ({"demapper": functools.partial(nr.demap, method="maxlog")}, {"demapper": "maxlog"}),
    ],
    ids=["equalizer", "detector", "demapper"],
)
@pytest.mark.slow
def test_a_function_takes_the_place_of_a_stage_and_compiles_once(own, named, caplog):
    found, expected = (np.concatenate(receive(**x).llr, axis=-1) for x in (own, named))
    assert error_db(found, expected) < -80
    with jax.log_compiles():
        receive(**own)
    assert "Compiling" not in caplog.text


@pytest.mark.slow
def test_a_traced_schedule_flags_a_precoded_group_that_its_detector_cannot_serve():
    precoded = nr.UeGroup(nr.Dmrs((2, 11), transform_precoding=True), 2, start_prb=2)
    schedule = nr.Schedule.from_pusch([PUSCH, nr.Pusch(precoded, 3)], max_groups=2, max_layers=2)
    rx_grid, h = np.tile(slots()[1][:1], 2), np.tile(STILL[None], 2)
    result = jax.jit(lambda x: nr.receive_schedule(rx_grid, x, h, detector=detector, **OPTIONS))
    assert result(schedule).valid.tolist() == [True, True, False, False]
    # Listed first, the flagged group must not write over the LLRs of the UEs after it.
    swapped = nr.Schedule.from_pusch([nr.Pusch(precoded, 3), PUSCH], max_groups=2, max_layers=2)
    found = result(swapped)
    assert found.valid.tolist() == found.crc_ok.tolist() == [False, True, True, False]


@pytest.mark.slow
def test_a_schedules_detector_gets_prbs_and_the_gradient_reaches_what_it_holds():
    schedule = nr.Schedule.from_pusch([PUSCH], max_groups=2, max_layers=2)

    def total(gain):
        def scaled(*arguments, **keywords):
            assert arguments[1].shape == (4, 3, 2, 14, 12)
            return gain * detector(*arguments, **keywords)

        result = nr.receive_schedule(
            slots()[1][:1], schedule, STILL[None], detector=scaled, **OPTIONS
        )
        return abs(result.llr).sum()

    expected = sum(abs(llr[0]).sum() for llr in receive(equalizer="irc").llr)
    np.testing.assert_allclose(jax.jit(jax.grad(total))(np.float32(2)), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"equalizer": lambda *x, **_: x[0]}, "a pair"),
        ({"equalizer": lambda *x, **_: (x[0], 1.0)}, r"must have the shape \(2, 14, 24\)"),
        ({"demapper": lambda symbols, *_: symbols.real}, r"LLRs of shape \(2, 14, 48\)"),
        ({"detector": lambda *x, **_: x[1][0].real[..., None]}, r"shape \(2, 14, 24, 4\)"),
        ({"detector": detector, "equalizer": "irc"}, "pass no equalizer"),
        ({"detector": "ml"}, "detector must be a function"),
    ],
)
def test_a_function_that_does_not_fit_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        receive(**options)
