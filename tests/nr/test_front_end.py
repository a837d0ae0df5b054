import numpy as np
import pytest

from jaxphy import nr, tensor
from tests import reference


@pytest.mark.smoke
def test_one_jitted_call_takes_a_radios_buffer_to_the_channel(run, filters):
    carrier = nr.Carrier(30e3, num_prb=24, fft_size=384, frequency=3.50001e9)
    group = nr.UeGroup(nr.Dmrs((2, 11)), 16, ports=(0, 2), start_prb=5, slot_number=3, n_id=41)
    sent = np.zeros((2, 14, 288), np.complex64)
    sent[..., 60:252] = nr.dmrs_grid(group)
    waveforms = np.asarray(nr.ofdm_modulate(sent, carrier, 3))

    taps = 1000 * reference.noise((3, 2, 6))  # [antenna, layer, delay in samples]
    received = sum(taps[..., d] @ np.roll(waveforms, d, axis=-1) for d in range(6))
    # A radio interleaves its antennas.
    buffer = np.rint([received.real, received.imag]).T.astype(np.int16).ravel()
    layout = tensor.Descriptor((3, 5760), "complex_int16", ("antenna", "sample")).column_major()

    def front_end(buffer, group):
        grid = nr.ofdm_demodulate(
            tensor.unpack(buffer, layout),
            carrier,
            group.slot_number,
            window_advance=10,
            implementation=run.implementation,
        )
        return run.estimate(grid, group, filters).h

    channel = np.fft.fft(taps, 384)[..., np.arange(60, 252) - 144]
    assert reference.error_db(run(front_end, buffer, group), np.stack([channel] * 2, 2)) < -40
