"""What it costs to find a slot's timing and offset, against a receiver that is told both."""

import collections
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.tables import print_table
from jaxphy import nr
from jaxphy.nr.channels.profiles import profiles
from jaxphy.nr.recording.decoding import Decoder
from jaxphy.nr.recording.following import Follower
from jaxphy.nr.recording.pilots import Room, Target
from jaxphy.nr.recording.refining import window_advance
from jaxphy.nr.recording.samples import Recording
from jaxphy.nr.recording.synchronization import search, strongest, synchronize
from jaxphy.nr.slot.pusch import block_sizes

_CARRIER = nr.Carrier(30e3, 51, 768, 3.5e9)
_NUM_ANTENNAS = 2
_LENGTH = 4 * _CARRIER.num_samples()
_PATTERNS = ((2,), (2, 11), (2, 7, 11), (2, 5, 8, 11))
_WIDTHS = (1, 2, 3, 4, 8, 16, 32, 48)
_ROOM = Room(max_groups=1, max_layers=2, max_positions=4, max_dmrs_length=1)


class Scene(NamedTuple):
    name: str
    snr_db: float
    mcs: int
    channel: str = "TDL-B100"
    doppler: float = 50
    neighbour_db: float = -np.inf  # on all other PRBs, and on all PRBs of the slots either side


SCENES = (
    Scene("QPSK at −3 dB", -3, 0),
    Scene("QPSK at 3 dB", 3, 2),
    Scene("16-QAM at 15 dB", 15, 12),
    Scene("64-QAM at 30 dB", 30, 24, "TDL-A30", 10),
    Scene("QPSK at 10 dB, TDL-C300 at 400 Hz", 10, 4, "TDL-C300", 400),
    Scene("QPSK at 10 dB, neighbours 20 dB stronger", 10, 4, neighbour_db=20),
)


def random_grant(rng: np.random.Generator, mcs: int) -> nr.Pusch:
    num_prb, precoded = int(rng.choice(_WIDTHS)), bool(rng.random() < 0.25)
    ports = (0,) if precoded else [(0,), (1,), (0, 1), (0, 2)][rng.integers(4)]
    group = nr.UeGroup(
        nr.Dmrs(_PATTERNS[rng.integers(len(_PATTERNS))], transform_precoding=precoded),
        num_prb,
        ports=ports,
        start_prb=rng.integers(_CARRIER.num_prb - num_prb + 1),
        slot_number=rng.integers(_CARRIER.slots_per_frame),
        n_id=rng.integers(1008),
    )
    return nr.Pusch(group, mcs, rnti=rng.integers(1, 65536))


def record(
    rng: np.random.Generator, pusch: nr.Pusch, scene: Scene
) -> tuple[np.ndarray, int, float]:
    """Samples with a DC offset, the slot's start, and its frequency offset."""
    bits, slot = rng.integers(2, size=block_sizes(pusch)[0]), pusch.group.slot_number
    schedule = nr.Schedule.from_pusch([pusch], **_ROOM._asdict())
    grid = nr.transmit_schedule([bits], schedule, _CARRIER.num_prb)[0]
    start, offset = int(rng.integers(_LENGTH // 4, _LENGTH // 2)), rng.uniform(-15e3, 15e3)
    samples = _fade(rng, nr.ofdm_modulate(grid, _CARRIER, slot), start, scene)

    others = _gaussian(rng, 1, 3 * 14, _CARRIER.num_subcarriers) * 10 ** (scene.neighbour_db / 20)
    first = 12 * int(pusch.group.start_prb)
    others[:, 14:28, first : first + 12 * pusch.group.num_prb] = 0
    if others.any():
        samples += _fade(rng, nr.ofdm_modulate(others, _CARRIER), start - _LENGTH // 4, scene)
    samples *= _turn(offset)
    return (
        samples + 0.3 + _gaussian(rng, *samples.shape) * 10 ** (-scene.snr_db / 20),
        start,
        offset,
    )


def _fade(rng: np.random.Generator, sent: Any, start: int, scene: Scene) -> np.ndarray:
    """Each path has its own angle of arrival, and so its own Doppler shift."""
    spectrum, profile = np.fft.fft(sent, _LENGTH), profiles()[scene.channel]
    frequencies, heard = np.fft.fftfreq(_LENGTH), np.zeros((_NUM_ANTENNAS, _LENGTH), complex)
    for delay, power in zip(profile.delays.tolist(), profile.powers, strict=True):
        ramp = np.exp(-2j * np.pi * frequencies * (start + delay * _CARRIER.sample_rate))
        gains = _gaussian(rng, _NUM_ANTENNAS, len(sent)) * np.sqrt(power)
        heard += (
            gains
            @ np.fft.ifft(spectrum * ramp)
            * _turn(scene.doppler * np.cos(rng.uniform(0, np.pi)))
        )
    return heard


def _turn(frequency: float) -> np.ndarray:
    return np.exp(2j * np.pi * frequency / _CARRIER.sample_rate * np.arange(_LENGTH))


def _gaussian(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


def trials(
    scene: Scene, num_slots: int, seed: int
) -> Iterator[tuple[nr.Pusch, bool, Any, int, float]]:
    """Each grant, whether it decodes with the truth, the search's attempt, and the truth."""
    rng = np.random.default_rng(seed)
    grants = [random_grant(rng, scene.mcs) for _ in range(num_slots)]
    decoder = Decoder(grants, _CARRIER.num_prb, "auto", subcarrier_spacing=30e3, grid_start_prb=0)
    for index, pusch in enumerate(grants):
        samples, start, offset = record(rng, pusch, scene)
        tuned = ((samples - 0.3) * _turn(-offset))[:, start : start + _LENGTH // 4]
        advance, slot = window_advance(_CARRIER), pusch.group.slot_number
        told = decoder.attempt(
            index, nr.ofdm_demodulate(tuned, _CARRIER, slot, window_advance=advance)
        )
        (found,) = Follower(Recording.of(samples), _CARRIER, decoder, {index: 0}).decode(
            lambda _: None
        )
        yield pusch, bool(told.num_passed), found, start, offset


def scene_row(scene: Scene, num_slots: int, seed: int) -> list[Any]:
    counts: collections.Counter[tuple[bool, str]] = collections.Counter()
    for pusch, told, found, _, _ in trials(scene, num_slots, seed):
        is_wide = pusch.group.num_prb >= 4
        counts.update(
            {(is_wide, "all"): 1, (is_wide, "told"): told, (is_wide, "found"): found.num_passed}
        )
    columns = [
        counts[is_wide, name] for is_wide in (False, True) for name in ("all", "told", "found")
    ]
    return [scene.name, *columns]


def false_alarm_row(name: str, num_slots: int, seed: int) -> list[Any]:
    rng, chances = np.random.default_rng(seed), []
    for _ in range(num_slots):
        pusch = random_grant(rng, 4)
        samples = _gaussian(rng, _NUM_ANTENNAS, _LENGTH)
        if name != "Noise":
            samples, group = record(rng, pusch, SCENES[2])[0], pusch.group
            pusch = pusch.replace(
                group=group.replace(n_id=(group.n_id + rng.integers(1, 30)) % 1008)
            )
        pilots = Target.of(pusch, _CARRIER.num_prb, 0, _ROOM).pilots()
        chances.append(strongest(search(Recording.of(samples), _CARRIER, pilots)).false_alarm)
    return [name, num_slots, *((np.array(chances) < limit).sum() for limit in (0.1, 0.001))]


def speed_row(carrier: nr.Carrier, num_antennas: int, num_slots: int) -> list[Any]:
    group = nr.UeGroup(nr.Dmrs((2, 11)), 24)
    shape = num_antennas, carrier.num_samples(0, num_slots)
    samples = _gaussian(np.random.default_rng(0), *shape).astype(np.complex64)
    synchronize(samples[:, :1000], carrier, group)
    began = time.process_time()
    synchronize(samples, carrier, group)
    return [
        f"{carrier.sample_rate / 1e6:g}",
        num_antennas,
        num_slots,
        f"{time.process_time() - began:.2f}",
    ]


def run(seed: int = 1000) -> None:
    header = ["Scene", "1 to 3 PRBs", "Told", "Searched", "4 to 48 PRBs", "Told", "Searched"]
    print_table(header, (scene_row(scene, 100, seed + i) for i, scene in enumerate(SCENES)))
    absent = (false_alarm_row(name, 400, seed) for name in ("Noise", "Another identity"))
    print_table(["Recording", "Trials", "false_alarm < 0.1", "detected"], absent)
    sizes = [(_CARRIER, 1, 200), (_CARRIER, 1, 2000), (nr.Carrier(30e3, 273), 4, 200)]
    print_table(["MHz", "Antennas", "Slots", "CPU seconds"], (speed_row(*size) for size in sizes))


if __name__ == "__main__":
    run()
