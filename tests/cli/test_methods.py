from pathlib import Path

import jax
import numpy as np
import pytest

from jaxphy import nr
from tests import reference

PRECODED = nr.Dmrs((2, 11), transform_precoding=True, hopping="group")
GROUP = nr.UeGroup(PRECODED, 4, ports=(0, 2), layers_per_ue=(1, 1), n_id=5)
FLAGS = (
    "--dmrs-symbols 2,11 --transform-precoding --hopping group --ports 0,2 --layers-per-ue 1,1 "
    "--n-id 5 --subcarrier-spacing-khz 15 --out h.npz"
)


@pytest.fixture
def slot(jaxphy):
    channel = nr.TdlChannel("TDL-A30", doppler=20, timing_offset=(0, 1e-6))
    slot = nr.simulate_slot(jax.random.key(0), GROUP, channel, subcarrier_spacing=15e3)
    np.save("slot.npy", slot.rx_grid)
    return slot


def test_the_adaptive_method_saves_the_channel_and_its_measurements(jaxphy, slot):
    status, output, error = jaxphy(
        f"estimate slot.npy {FLAGS} --method adaptive --noise-var 0.1 --plot h.svg"
    )
    assert status == 0
    assert "ignores noise_var" in error
    assert "UE 1: delay 1.0" in output
    assert "<svg" in Path("h.svg").read_text()
    with np.load("h.npz") as result:
        assert (result["method"], result["format_version"]) == ("adaptive", 1)
        assert reference.error_db(result["h"], slot.h) < -30
        assert result["error_var"].shape == (1, 2, 14, 48)
        assert result["noise_var"] == pytest.approx(0.01, rel=0.2)
        np.testing.assert_allclose(result["delay"], [0, 1e-6], atol=80e-9)


def test_the_default_method_finds_each_ues_delay_and_says_when_there_is_none(jaxphy, slot):
    status, output, _ = jaxphy(f"estimate slot.npy {FLAGS}")
    assert status == 0
    assert "UE 1: power" in output
    with np.load("h.npz") as result:
        assert (result["method"], result["format_version"]) == ("auto", 1)
        assert reference.error_db(result["h"], slot.h[:, :, (2, 11), :]) < -30
        np.testing.assert_allclose(result["delay"], [0, 1e-6], atol=80e-9)

    np.save("noise.npy", reference.noise(slot.rx_grid.shape))
    _, output, error = jaxphy(f"estimate noise.npy {FLAGS}")
    assert "UE 0: not detected" in output
    assert "no UE was detected" in error

    np.save("both.npy", [slot.rx_grid, 0 * slot.rx_grid])
    assert "cannot confirm it in 1 of 2 slots" in jaxphy(f"estimate both.npy {FLAGS}")[1]
    np.testing.assert_array_equal(np.load("h.npz")["noise_trusted"], [True, False])


def test_a_filter_setting_chooses_cuphys_method(jaxphy, slot):
    assert jaxphy(f"estimate slot.npy {FLAGS} --prg-size 2 --delay-width 2e-6")[0] == 0
    assert np.load("h.npz")["method"] == "mmse"
    assert reference.error_db(np.load("h.npz")["h"], slot.h[:, :, (2, 11), :]) < -22


def test_an_unknown_method_is_refused(jaxphy, slot):
    status, _, error = jaxphy(f"estimate slot.npy {FLAGS} --method best")
    assert status == 2
    assert "adaptive" in error


@pytest.mark.parametrize("method", ["auto", "mmse"])
def test_a_wrong_identity_gets_its_reason_and_no_channel(jaxphy, slot, method):
    status, _, error = jaxphy(f"estimate slot.npy {FLAGS} --method {method} --slot-number 3")
    assert (status, "slot 0 fit" in error) == (0, True)
    assert not np.load("h.npz")["h"].any()
