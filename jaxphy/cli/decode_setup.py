"""From `jaxphy decode`'s file and settings to its grants, and where to look for each."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxphy import nr
from jaxphy.cli.flags import FILTER
from jaxphy.cli.inputs import Input, choose_method, slots_numbered
from jaxphy.nr.files.grants import Grant, count_slots, read_grants
from jaxphy.nr.files.pusch_settings import PuschSettings
from jaxphy.nr.files.settings_sources import Source
from jaxphy.nr.grid.carrier import slots_per_frame
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.recording.decoding import Attempt, Decoder, decode_grids
from jaxphy.nr.recording.following import Follower
from jaxphy.nr.recording.pilots import check_place, pieces_of
from jaxphy.nr.recording.resampling import ratio_of, resampled
from jaxphy.nr.recording.samples import Recording
from jaxphy.nr.recording.synchronization import MAX_SAMPLES

_CAPTURE_FRAMES = 256  # The fronthaul's frame numbers wrap sooner than a scheduler's.
_OF_THE_CARRIER = (
    "subcarrier_spacing_khz",
    "grid_start_prb",
    "bwp_num_prb",
    "fft_size",
    "sample_rate",
    "carrier_frequency",
    "center_frequency",
)


class Job(NamedTuple):
    decoder: Decoder
    attempts: Callable[[Callable[[float], None]], Iterator[Attempt]]  # given whom to tell progress
    is_list: bool
    warnings: list[str]
    carrier: nr.Carrier | None = None  # of samples, like the next
    sample_rate: float | None = None  # the file's


def set_up(file: Input, grants_path: Path | None, method: str | None, **options: Any) -> Job:
    grants, foreign = read_grants(grants_path) if grants_path else (_implied_grants(file), [])
    warnings = [f"ignored unknown keys in {grants_path}: {', '.join(foreign)}"] if foreign else []
    each = [file.settings(PuschSettings, grant.source) for grant in grants]
    settings = each[0]
    for key in _OF_THE_CARRIER:
        if len({getattr(own, key) for own in each}) > 1:
            raise ValueError(f"{key} differs between the grants; make one list for each carrier")

    is_samples = isinstance(file.data, Recording)
    num_prb = (
        settings.carrier().num_prb if is_samples else np.shape(file.data)[-1] // SUBCARRIERS_PER_PRB
    )
    puschs = []
    for grant, own in zip(grants, each, strict=True):
        try:
            puschs.append(own.pusch(num_prb))
            check_place(puschs[-1], num_prb, settings.grid_start_prb)
        except ValueError as error:
            raise ValueError(f"{grant.source.name}: {error}" if grants_path else error) from None
    rntis = [repr(own.rnti) for own in each]
    per_frame = slots_per_frame(settings.subcarrier_spacing)
    slots = count_slots(grants, [own.slot_number for own in each], rntis, per_frame)

    given = file.given(PuschSettings, grants[0].source)
    method, idle = choose_method(method, settings, given)
    warnings += [idle] if idle else []
    estimator: Any = method
    if method == "mmse" and given.keys() & FILTER.flags.keys():
        estimator = functools.partial(
            nr.estimate_channel, filters=settings.filters(), delay=settings.delay
        )
    options |= {
        "subcarrier_spacing": settings.subcarrier_spacing,
        "grid_start_prb": settings.grid_start_prb,
    }
    decoder = Decoder(puschs, num_prb, estimator, **options)
    is_list = bool(grants_path) or len(grants) > 1

    if not isinstance(file.data, Recording):
        grids = [
            None if at is None else file.data[at]
            for at in _grid_indices(file, grants, slots, per_frame)
        ]
        return Job(decoder, lambda _: decode_grids(decoder, grids), is_list, warnings)
    carrier = settings.carrier()
    if not (settings.sample_rate or settings.fft_size):
        warnings.append(
            f"no sample_rate was given, so it is taken to be {carrier.sample_rate:.10g} Hz"
        )
    rate = settings.sample_rate or carrier.sample_rate
    recording = _at_carrier(file.data, rate, settings, puschs)
    return Job(
        decoder,
        Follower(recording, carrier, decoder, dict(enumerate(slots))).decode,
        is_list,
        warnings,
        carrier,
        rate,
    )


def _implied_grants(file: Input) -> list[Grant]:
    """Without a list, the settings hold for the recording, or for each of the grids."""
    name = str(file.path)
    if isinstance(file.data, Recording):
        return [Grant(Source(name, {}))]
    if not file.capture:
        return [
            Grant(Source(name, {}), grid_index=i) for i in range(math.prod(file.data.shape[:-3]))
        ]
    numbers = file.capture.slot_number.tolist()
    chosen = slots_numbered(file.capture, file.given(PuschSettings).get("slot_number"))
    return [Grant(Source(name, {"slot_number": numbers[i]}), grid_index=i) for i in chosen]


def _grid_indices(
    file: Input, grants: Sequence[Grant], slots: Sequence[int], per_frame: int
) -> list[tuple[Any, ...] | None]:
    batch = np.shape(file.data)[:-3]
    num_grids, distinct = math.prod(batch), sorted(set(slots))
    indices: Sequence[int | None]
    if grants[0].grid_index is not None:
        indices = [grant.grid_index for grant in grants]
        if (last := max(index or 0 for index in indices)) >= num_grids:
            raise ValueError(f"grid_index must be below the file's {num_grids} grids, got {last}")
    elif file.capture:
        times = (file.capture.frame_number * per_frame + file.capture.slot_number).tolist()
        if grants[0].frame_number is None:  # The first grant is in the first slot of its number.
            shift = -((slots[0] - times[0]) // per_frame) * per_frame
        else:
            cycle = _CAPTURE_FRAMES * per_frame
            shift = round((times[0] - distinct[0]) / cycle) * cycle
        index_at = {time: index for index, time in enumerate(times)}
        indices = [index_at.get(slot + shift) for slot in slots]
    elif num_grids == len(grants):
        indices = range(num_grids)
    elif num_grids == 1:
        indices = [0] * len(grants)
    elif num_grids == len(distinct):
        indices = np.searchsorted(distinct, slots).tolist()
    else:
        raise ValueError(
            f"{file.path} has {num_grids} grids for {len(grants)} grants in {len(distinct)} slots; "
            "give each grant its grid_index"
        )
    return [
        None if index is None else np.unravel_index(index, batch) if batch else ()
        for index in indices
    ]


def _at_carrier(
    recording: Recording, rate: float, settings: PuschSettings, puschs: Sequence[nr.Pusch]
) -> Recording:
    """Centred on the carrier, and at its rate."""
    carrier = settings.carrier()
    above = (
        settings.center_frequency - carrier.frequency
        if settings.center_frequency and carrier.frequency
        else 0
    )
    spans = [(int(x.start_prb), x.num_prb) for pusch in puschs for x in pieces_of(pusch)]
    edges = np.cumsum(spans, axis=1) - settings.grid_start_prb - carrier.num_prb / 2
    reach = abs(edges * SUBCARRIERS_PER_PRB * carrier.subcarrier_spacing - above).max()
    if reach > rate / 2:
        raise ValueError(
            f"the allocation reaches {reach / 1e6:g} MHz from the radio's tuning, beyond the "
            f"{rate / 2e6:g} MHz that its sample rate holds; check sample_rate, carrier_frequency "
            "and bwp_num_prb"
        )
    # The shift is made at the higher rate, at which the allocation cannot wrap around.
    ratio = ratio_of(rate, carrier.sample_rate)
    if above and ratio < 1:
        recording, above = recording.shifted(above / rate), 0
    recording = resampled(recording, ratio)
    if recording.length > MAX_SAMPLES:
        raise ValueError(
            f"at the carrier's rate the recording has {recording.length:,} samples, over the limit "
            f"of {MAX_SAMPLES:,}; split the file"
        )
    return recording.shifted(above / carrier.sample_rate) if above else recording
