"""Where in `jaxphy decode`'s file each grant is: its grid, or samples at the carrier's rate."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxphy import nr
from jaxphy.nr.files.grants import Grant
from jaxphy.nr.files.pusch_settings import PuschSettings
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.recording.pilots import pieces_of
from jaxphy.nr.recording.resampling import ratio_of, resampled
from jaxphy.nr.recording.samples import Recording
from jaxphy.nr.recording.synchronization import MAX_SAMPLES

if TYPE_CHECKING:
    from jaxphy.nr.files.fronthaul import Fronthaul

_CAPTURE_FRAMES = 256  # The fronthaul's frame numbers wrap sooner than a scheduler's.


def grids_of_grants(
    grids: np.ndarray,
    capture: "Fronthaul | None",
    grants: Sequence[Grant],
    slots: Sequence[int],
    per_frame: int,
) -> list[np.ndarray | None]:
    """None for a slot that a capture lacks."""
    batch = grids.shape[:-3]
    num_grids, distinct = math.prod(batch), sorted(set(slots))
    indices: Sequence[int | None]
    if grants[0].grid_index is not None:
        indices = [grant.grid_index for grant in grants]
        if (last := max(index or 0 for index in indices)) >= num_grids:
            raise ValueError(f"grid_index must be below the file's {num_grids} grids, got {last}")
    elif capture:
        times = (capture.frame_number * per_frame + capture.slot_number).tolist()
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
            f"the file has {num_grids} grids for {len(grants)} grants in {len(distinct)} slots; "
            "give each grant its grid_index"
        )
    return [None if x is None else grids[np.unravel_index(x, batch)] for x in indices]


def at_carrier(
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
