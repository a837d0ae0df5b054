"""CDL against Sionna's statistics, and against geometry worked out by hand."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from tests import vectors

KEY = jax.random.key(0)
GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 1)
SECTOR = nr.PanelArray(2, 2, "cross", "38.901")
SLOT = 0.5e-3


def link_of(num_antennas, ports_per_ue, offsets=(0.0,)):
    arrays = (np.array(values, np.float32) for values in ((0, 0), offsets, (0,)))
    return nr.Link(num_antennas, ports_per_ue, 0, *arrays)


@functools.partial(jax.jit, static_argnums=2)
def draws(channel, link, count):
    return jax.vmap(channel, (0, None))(jax.random.split(KEY, count), link)


def setup_of(index, **options):
    case, config = vectors.load("arrays/cdl_statistics.npz")
    setup = config["setups"][index]
    return case, nr.CdlChannel(
        setup["model"],
        1e-9 * setup["delay_spread_ns"],
        carrier_frequency=config["carrier_frequency_hz"],
        velocity=setup["velocity_m_s"],
        **{name: nr.PanelArray(**setup[name]) for name in ("gnb_array", "ue_array")},
        **{name: setup[name] for name in ("gnb_orientation_deg", "ue_orientation_deg")},
        **options,
    )


@pytest.mark.parametrize("index", [pytest.param(0, marks=pytest.mark.slow), 1, 2])
def test_statistics_are_sionnas(index):
    case, channel = setup_of(index, normalise=False)
    link = link_of(channel.num_antennas, (channel.ue_array.num_elements,), case["time_lags_s"])
    gains, delays, _ = jax.device_get(draws(channel, link, 500))
    first, expected = gains[..., 0], case[f"spatial_covariance_{index}"]
    # As in the file, products of different clusters are left out.
    covariance = np.einsum("daun,dbvn->aubv", first, first.conj(), optimize=True) / len(first)
    assert np.linalg.norm(covariance - expected) < 0.06 * np.linalg.norm(expected)

    powers = np.sum(abs(first) ** 2, axis=(0, 1, 2), dtype=float)
    across = np.exp(-2j * np.pi * np.outer(case["frequency_lags_hz"], delays[0])) @ powers
    later = first.conj().ravel() @ gains.reshape(first.size, -1)
    for name, found in {"frequency": across, "time": later}.items():
        expected = case[f"{name}_correlation_{index}"]
        np.testing.assert_allclose(found / powers.sum(), expected, atol=0.02)


@pytest.mark.parametrize("index", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_normalising_divides_every_draw_by_sionnas_mean_power(index):
    (case, channel), (_, plain) = setup_of(index), setup_of(index, normalise=False)
    link = link_of(channel.num_antennas, (channel.ue_array.num_elements,))
    scaled, unscaled = jax.jit(lambda *both: [x(KEY, link).gains for x in both])(channel, plain)
    covariance = case[f"spatial_covariance_{index}"]
    power = np.einsum("auau->au", covariance).real.mean()
    np.testing.assert_allclose(np.asarray(scaled) * power**0.5, unscaled, rtol=0.004, atol=1e-6)


@pytest.mark.slow
def test_ues_with_any_ports_are_independent_and_of_unit_power():
    channel = nr.CdlChannel("cdlb", 100e-9, ue_orientation_deg=(0, 0, 60))
    gains = np.asarray(draws(channel, link_of(3, (1, 1, 2)), 400).gains)
    assert gains.shape == (400, 3, 4, 23, 1)
    covariance = np.einsum("daunt,davnt->uv", gains, gains.conj()) / (400 * 3)
    np.testing.assert_allclose(covariance[:3, :3], np.eye(3), atol=0.04)
    assert abs(covariance[2, 3]) > 0.1  # The ports of one UE share their rays.


@pytest.mark.slow
def test_power_is_one_when_a_line_of_sight_meets_slanted_single_elements():
    turned = {"gnb_orientation_deg": (40, 20, 35), "ue_orientation_deg": (10, 30, 70)}
    channel = nr.CdlChannel("CDL-D", 1e-7, gnb_array=nr.PanelArray(1, 1, "V", "38.901"), **turned)
    gains = np.asarray(draws(channel, link_of(1, (1,)), 500).gains)
    assert np.sum(abs(gains) ** 2) / 500 == pytest.approx(1, abs=0.04)


def sample(channel, time=0.0):
    return np.asarray(nr.sample_channel(KEY, GROUP, channel, time=np.full(2, time)))


def moving():
    """A batch of two, so that several tests share a compiled program."""
    return nr.CdlChannel("CDL-E", 30e-9, gnb_array=SECTOR, doppler=np.full(2, 900))


def test_fading_continues_an_hour_later():
    h = sample(moving(), 3600 + np.array([0, SLOT / 2]))
    assert h.shape == (2, 8, 1, 14, 12)
    np.testing.assert_allclose(h[0, :, :, 7:], h[1, :, :, :7], atol=1e-4)
    assert abs(h[0] - h[1]).mean() > 0.3


@pytest.mark.slow
def test_doppler_is_motion_along_x():
    speed = 900 * 299_792_458 / 28e9
    by_speed = moving().replace(doppler=None, velocity=(speed, 0, 0), carrier_frequency=28e9)
    np.testing.assert_allclose(sample(moving(), 0.01), sample(by_speed, 0.01), atol=1e-4)


@pytest.mark.parametrize(
    "field", ["delay_spread", "doppler", "ue_orientation_deg", "gnb_array.spacing"]
)
def test_traced_values_out_of_range_spoil_only_their_entry(field):
    def spoil(path, leaf):
        leaf = np.array(leaf)
        if jax.tree_util.keystr(path) == f".{field}":
            leaf[1] = -400
        return jnp.asarray(leaf)

    h = sample(jax.tree_util.tree_map_with_path(spoil, moving()))
    assert np.isfinite(h[0]).all()
    assert np.isnan(h[1]).all()


@pytest.mark.slow
def test_x64_changes_nothing():
    expected = sample(moving())
    with jax.enable_x64(True):
        found = sample(moving())
    assert found.dtype == np.complex64
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.slow
def test_gradient_in_the_downtilt_is_that_of_finite_differences():
    @jax.jit
    @jax.value_and_grad
    def response(tilt):
        channel = nr.CdlChannel("CDL-D", 1e-7, gnb_array=SECTOR, gnb_orientation_deg=(20, tilt, 0))
        return channel(KEY, link_of(8, (1,))).gains[0].real.sum()

    (below, _), (_, slope), (above, _) = (response(np.float32(x)) for x in (29.9, 30, 30.1))
    assert float(slope) == pytest.approx(float(above - below) / 0.2, rel=0.01)


@pytest.mark.optimized
@pytest.mark.parametrize("num_ports", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_a_wide_draw_needs_at_most_three_times_its_result(num_ports):
    group = nr.UeGroup(nr.Dmrs((2, 11)), 273, ports=range(num_ports))
    channel = nr.CdlChannel("CDL-C", 3e-7, gnb_array=nr.PanelArray(4, 8, "cross", "38.901"))
    memory = jax.jit(nr.sample_channel).lower(KEY, group, channel).compile().memory_analysis()
    result = 64 * num_ports * 14 * 3276 * 8
    assert memory.output_size_in_bytes == result
    assert result + memory.temp_size_in_bytes + memory.argument_size_in_bytes <= 3 * result


def test_rows_run_fastest_then_columns_then_polarisations():
    array = nr.PanelArray(2, 3, "VH", vertical_spacing=0.8)
    places = [[0, y, z] for y in (-0.5, 0, 0.5) for z in (0.4, -0.4)]
    np.testing.assert_allclose(jax.jit(lambda x: x.positions)(array), places * 2)
    assert array.slants_deg.tolist() == [0] * 6 + [90] * 6


@pytest.mark.parametrize("name", ["CDL-C", "CDLC", "cdl-c", "cdl_c"])
def test_spellings(name):
    assert nr.CdlChannel(name, 1e-7).replace(doppler=5).model == "CDL-C"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "CDL-F"}, "model must be .* got 'CDL-F'"),
        ({"delay_spread": 300}, "delay_spread must be in .* got 300"),
        ({"carrier_frequency": 3.5}, "carrier_frequency must be in .* got 3.5"),
        ({"doppler": -1}, "doppler must be in"),
        ({"velocity": 30}, r"velocity must be \(x, y, z\)"),
        ({"velocity": (1, 0, 0), "doppler": 5}, "velocity and doppler"),
        ({"ue_orientation_deg": (0, np.nan, 0)}, "ue_orientation_deg must be finite"),
        ({"velocity": np.ones((2, 3)), "delay_spread": np.zeros(3)}, r"velocity has \(2,\)"),
        ({"gnb_array": (2, 4)}, "gnb_array must be a PanelArray"),
        ({"gnb_array": SECTOR}, "gnb_array has 8 elements, but num_antennas is 4"),
        ({"ue_array": SECTOR}, r"ue_array has 8 elements, .* \(1,\)"),
        ({"normalise": "no"}, "normalise must be True or False"),
    ],
)
def test_mistakes_in_a_channel_are_named(options, message):
    options = {"model": "CDL-A", "delay_spread": 1e-7} | options
    with pytest.raises(ValueError, match=message):
        nr.sample_channel(KEY, GROUP, nr.CdlChannel(**options), num_antennas=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": 0}, "rows must be in"),
        ({"rows": 600}, "rows × columns × polarisations must be in 1..1024, got 2400"),
        ({"polarisation": "dual"}, "polarisation must be one of"),
        ({"pattern": "dipole"}, "pattern must be one of"),
        ({"spacing": -0.5}, "spacing must be in"),
        ({"spacing": (0.5, 0.8)}, "vertical_spacing"),
    ],
)
def test_mistakes_in_an_array_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        SECTOR.replace(**options)
