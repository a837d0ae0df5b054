"""Studies through the real transmitter, channel and receiver."""

import jax
import numpy as np
import pytest

from jaxphy import nr
from jaxphy.nr.channels.response import Sizes
from jaxphy.nr.studies.air import Air, Lanes
from jaxphy.nr.studies.arguments import check_case
from jaxphy.nr.studies.programs import Program
from tests import reference

KEY = jax.random.key(0)
GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 1, start_prb=7)
PAIR = GROUP.replace(ports=(0, 1), layers_per_ue=(1, 1))
OPTIONS = {"num_antennas": 2, "progress": False, "implementation": "xla"}


@pytest.fixture
def programs(monkeypatch):
    made, make = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *given: made.append(make(*given)))
    return made


@pytest.mark.smoke
def test_retransmissions_are_combined():
    # An element carries 2.56 bits. By Shannon, two antennas give 1.2 at -2 dB, and 2.1 at 2 dB.
    curves = nr.simulate_bler(
        KEY,
        nr.Pusch(GROUP, mcs=16),
        "AWGN",
        [-20, -2, 2, np.inf],
        "true",
        max_transmissions=4,
        max_slots=6,
        **OPTIONS,
    )
    assert curves.num_retransmissions[0, :, 0, :2].tolist() == [[6, 6], [6, 6], [6, 0], [0, 0]]
    assert curves.num_errors.ravel().tolist() == [6, 0, 0, 0]
    assert curves.throughput.ravel()[[0, 2, 3]].tolist() == [0, 0.5, 1]


@pytest.mark.slow
def test_a_list_compiles_once_and_counts_as_each_pusch_alone(programs):
    small, large = nr.Pusch(PAIR, (4, 20)), nr.Pusch(PAIR.replace(num_prb=2), (16, 9))
    channels = ["TDLA30-10", nr.UeChannel("TDLC300-100", power_db=3)]
    options = {"max_transmissions": 2, "max_slots": 16} | OPTIONS
    listed = [small, small.replace(mcs=0), large]
    curves = nr.simulate_bler(KEY, listed, channels, [3, 40], "true", **options)
    assert len(programs) == 3  # the transmitter, the air and the receiver
    assert curves.estimators[2] == "true: MCS 16+9, 2 PRBs, 2 layers"
    assert curves.block_size.tolist() == [[x.size for x in pusch.blocks] for pusch in listed]
    assert (curves.throughput[:, 1] == 1).all()
    assert curves.throughput[0, 0, 1] < 0.6 < 0.9 < curves.throughput[1, 0, 1]

    alone = nr.simulate_bler(KEY, large, channels, [3], "true", **options)
    assert 0 < alone.num_errors[0, 0, 0] < alone.num_retransmissions[0, 0, 0, 0] < 16
    np.testing.assert_array_equal(alone.num_errors[0, 0], curves.num_errors[2, 0])
    np.testing.assert_array_equal(alone.num_retransmissions[0, 0], curves.num_retransmissions[2, 0])


@pytest.mark.slow
def test_control_information_is_counted_apart_from_the_data():
    def with_csi(num_bits):
        return nr.Pusch(GROUP, 27, uci=nr.Uci(num_csi1_bits=num_bits, beta_csi1=20))

    # At 3 dB the data, at 5.3 bits an element, cannot be right.
    options = {"count": "csi1", "max_slots": 16} | OPTIONS
    listed = {"five": with_csi(5), "eleven": with_csi(11)}
    curves = nr.simulate_bler(KEY, listed, "AWGN", [-40, -3, 8], "true", **options)
    assert (curves.num_errors[:, 0] >= 14).all()
    assert not curves.num_errors[:, 2].any()
    alone = nr.simulate_bler(KEY, listed["five"], "AWGN", [-40, -3, 8], "true", **options)
    np.testing.assert_array_equal(alone.num_errors[0], curves.num_errors[0])


def through_air(channel, blocks, attempts, interferers=(), time_domain=False, snr_db=np.inf):
    air = Air(Sizes(2, 1, False), 7, 30e3, time_domain, 4e-3, tells_channel=True)
    around = check_case(nr.Pusch(GROUP, 0), channel, interferers).surroundings
    lanes = Lanes(np.array(blocks, np.int32), np.array(attempts, np.int32))
    sent = np.ones((len(blocks), 1, 14, 12), np.complex64)
    return jax.device_get(jax.jit(air)((KEY, np.float32(snr_db), around), lanes, None, sent))


def test_a_retransmission_comes_a_round_trip_later_with_noise_of_its_own():
    moving = nr.PathChannel(np.ones((2, 1, 1)), [0.0], 30.0)
    rx_grid, h = through_air(moving, [5, 5, 5, 6], [0, 1, 3, 0], snr_db=0)
    turned = np.exp(2j * np.pi * 30 * 4e-3 * np.array([1, 3]))
    np.testing.assert_allclose((h[1:3] / h[0])[:, 0, 0, 0, 0], turned, atol=1e-4)
    assert abs(h[3] - h[0]).min() > 0.01  # A channel that ignores its key moves on all the same.
    noise = (rx_grid - h[:, :, 0]).reshape(4, -1)
    np.testing.assert_allclose(noise @ noise.conj().T / 336, np.eye(4), atol=0.2)


def test_the_time_domain_has_the_same_channel_and_interferers():
    def received(**options):
        return through_air("TDLA30-10", range(64), [0] * 64, **options)

    other = nr.Interferer("TDLB100-10", power_db=-10)
    rx_grid, h = received(interferers=other)
    assert np.mean(abs(rx_grid - h[:, :, 0]) ** 2) == pytest.approx(0.1, rel=0.25)
    assert -80 < reference.error_db(received(interferers=other, time_domain=True)[0], rx_grid) < -40
