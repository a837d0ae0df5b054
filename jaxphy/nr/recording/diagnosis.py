"""Why a slot did not decode."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxphy._core import checks
from jaxphy.nr.grid.carrier import Carrier
from jaxphy.nr.grid.dmrs import comb_of
from jaxphy.nr.grid.group import layers_of_ues
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, symbols_in_slot
from jaxphy.nr.grid.received import check_slot
from jaxphy.nr.recording import matching
from jaxphy.nr.recording.energy import find_loudest, grid_has_energy
from jaxphy.nr.recording.pilots import Pilots, Sent, Target, group_of
from jaxphy.nr.recording.samples import Recording
from jaxphy.nr.recording.synchronization import (
    Peak,
    all_starts,
    check_recording,
    cut_out,
    search,
    strongest,
)

Cause = Literal["no energy", "no pilots", "no crc"]

_IN_PREFIX, _ANYWHERE = 0.08, 0.5  # delays, in units of 1 / subcarrier spacing
_NEAR_OTHER_PORT = 0.03
_ENOUGH_PILOTS = 24  # for each layer
_DOUBTFUL = 0.05  # a false alarm probability
_pilots_of = functools.lru_cache(maxsize=81)(Target.pilots)  # A batch of grids shares them.


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` finds of one UE. `str` gives the message.

    Attributes:
        cause: "no energy" if the allocation is as quiet as the noise; "no pilots" if something is
            there, but not this DM-RS; "no crc" if the pilots are there, so that a failed CRC has
            another reason.
        message: One line for a person, with what to check.
        fitting_slot_number: Another slot number with which the pilots are there, or None.
        is_certain: False for "no pilots" if they are so few that they can be missed, or nearly
            stand out.
    """

    cause: Cause
    message: str
    fitting_slot_number: int | None = None
    is_certain: bool = True

    def __str__(self) -> str:
        return self.message


_NO_ENERGY = Diagnosis(
    "no energy",
    "no energy above the noise on the allocation; check start_prb, num_prb and the symbols, that "
    "the UE was recorded, and for samples their type, rate and tuning",
)
_NO_CRC = Diagnosis(
    "no crc",
    "pilots found, but no CRC; check rnti, n_id, mcs, rv, the UCI, the ports and the allocation's "
    "size, or else the SINR is too low",
)
_OTHER_PORT = Diagnosis(
    "no pilots",
    "no pilots on its port, only on the one with the other cover code; the UE is silent, or check "
    "the ports",
)


def diagnose(
    received: ArrayLike,
    pusch: Sent,
    carrier: Carrier | None = None,
    *,
    subcarrier_spacing: float | None = None,
    grid_start_prb: int = 0,
) -> tuple[Diagnosis, ...]:
    """Say for each UE why a slot did not decode. It runs on the host, and decodes nothing itself.

    If the pilots are missing, it tries the frame's other slot numbers: in a long recording, within
    a frame either side of where the allocation is loudest.

    Args:
        received: One slot's grid `[antenna, symbol, subcarrier]`; or with `carrier`, samples
            `[antenna, n]` as for `synchronize`.
        pusch: A `Pusch` or a `UeGroup`, not a batch.
        carrier: That of the samples.
        subcarrier_spacing: That of a grid, in Hz; 30e3 by default. It sets the slots of a frame.
        grid_start_prb: The common resource block at which the grid or the carrier begins.

    Examples:
        >>> from jaxphy import nr
        >>> group = nr.UeGroup(nr.Dmrs((2, 11)), 8, slot_number=7)
        >>> (found,) = diagnose(nr.dmrs_grid(group), group.replace(slot_number=3))
        >>> found.cause, found.fitting_slot_number
        ('no pilots', 7)
    """
    group, received = group_of(pusch), checks.host_array("received", received, "iufc")
    if checks.is_traced(pusch) or pusch.batch_shape:
        raise ValueError(
            "pusch must be one concrete allocation; call diagnose for each, outside jit"
        )
    if carrier is None:
        given = 30e3 if subcarrier_spacing is None else subcarrier_spacing
        spacing = checks.static_real("subcarrier_spacing", given, 15e3, 960e3)
        grid = np.asarray(checks.as_complex(check_slot(received, group, grid_start_prb)[0]))
        grid = grid[..., : symbols_in_slot(group.extended_cp), :]
        if grid.ndim > 3:
            raise ValueError(f"received must be one slot, got a batch of shape {grid.shape[:-3]}")
        target = Target.of(pusch, grid.shape[-1] // SUBCARRIERS_PER_PRB, grid_start_prb)
        return diagnose_grid(grid, target, spacing)

    samples = check_recording(received, carrier, pusch)
    if subcarrier_spacing not in (None, carrier.subcarrier_spacing):
        raise ValueError("subcarrier_spacing differs from the carrier's; leave it out")
    if samples.ndim > (2 if samples.dtype.kind == "c" else 3):
        raise ValueError(f"received must be one recording [antenna, n], got shape {samples.shape}")
    recording, target = Recording.of(samples), Target.of(pusch, carrier.num_prb, grid_start_prb)
    peak = strongest(search(recording, carrier, target.pilots()))
    return diagnose_recording(recording, carrier, target, peak)


def diagnose_grid(grid: np.ndarray, target: Target, spacing: float) -> tuple[Diagnosis, ...]:
    pilots, group = _pilots_of(target), group_of(target.sent)
    ends = np.cumsum([0, *layers_of_ues(group)])

    def of_ue(first: int, stop: int) -> Diagnosis:
        def look(pilots: Pilots, limit: float) -> Any:
            return jax.device_get(_match_grid(grid, pilots, first, stop, limit))

        if (near := look(pilots, _IN_PREFIX)).false_alarm < matching.MAX_FALSE_ALARM:
            return _NO_CRC
        if (far := look(pilots, _ANYWHERE)).false_alarm < matching.MAX_FALSE_ALARM:
            # That code flips every second pilot, as this delay would.
            if abs(abs(far.delay) - 0.5 / comb_of(group.dmrs).pilot_gap) < _NEAR_OTHER_PORT:
                return _OTHER_PORT
            return Diagnosis(
                "no crc",
                f"pilots found, but {1e6 * far.delay / spacing:+.1f} µs off, beyond the cyclic "
                "prefix; check the grid's timing and the ports",
            )
        return _without_pilots(
            target,
            spacing,
            lambda slot_number: look(_pilots_of(target, slot_number), _ANYWHERE),
            lambda: grid_has_energy(grid, np.asarray(pilots.occupied)[: grid.shape[1]]),
            "the DM-RS settings, the allocation and the grid's timing",
            near.false_alarm,
        )

    return tuple(map(of_ue, ends[:-1].tolist(), ends[1:].tolist()))


def diagnose_recording(
    recording: Recording, carrier: Carrier, target: Target, peak: Peak
) -> tuple[Diagnosis, ...]:
    """`peak` is the best that the search for `target` found."""
    pilots, spacing = target.pilots(), carrier.subcarrier_spacing
    if peak.false_alarm < matching.MAX_FALSE_ALARM:
        grid = cut_out(recording, carrier, pilots.slot_number, peak).grid
        return diagnose_grid(np.asarray(grid), target, spacing)

    loudest = find_loudest(recording, carrier, np.asarray(pilots.occupied))
    reach, starts = (
        carrier.num_samples(0, carrier.slots_per_frame),
        all_starts(recording.length, carrier),
    )
    near = range(max(loudest.start - reach, starts.start), min(loudest.start + reach, starts.stop))
    found = _without_pilots(
        target,
        spacing,
        lambda slot_number: strongest(search(recording, carrier, target.pilots(slot_number), near)),
        lambda: loudest.has_energy,
        "the DM-RS settings, the allocation, the carrier's width and the sample rate",
        peak.false_alarm,
    )
    return (found,) * len(layers_of_ues(group_of(target.sent)))


def _without_pilots(
    target: Target,
    spacing: float,
    look: Callable[[int], Any],
    has_energy: Callable[[], bool],
    suspects: str,
    false_alarm: float,
) -> Diagnosis:
    found = {slot_number: look(slot_number) for slot_number in target.other_slots(spacing)}
    best = max(found, key=lambda slot_number: found[slot_number].surprise, default=None)
    if best is not None and len(found) * found[best].false_alarm < matching.MAX_FALSE_ALARM:
        message = f"no pilots for this slot number, but those of slot {best} fit; set slot_number"
        return Diagnosis("no pilots", message, best)
    if not has_energy():
        return _NO_ENERGY
    is_certain = target.pilots_per_layer >= _ENOUGH_PILOTS and bool(false_alarm > _DOUBTFUL)
    return Diagnosis(
        "no pilots",
        "no pilots, in this or any other slot number, although the allocation is not silent; check "
        f"the DM-RS identity (dmrs_n_id or n_id, and n_scid), {suspects}"
        + ("" if is_certain else ". Pilots this few or this weak can also be missed"),
        is_certain=is_certain,
    )


class _GridMatch(NamedTuple):
    false_alarm: Any
    surprise: Any
    delay: Any


@jax.jit
@matching.lenient
def _match_grid(grid: Array, pilots: Pilots, first: Array, stop: Array, limit: Array) -> _GridMatch:
    """For the layers `first` to `stop`, at delays up to `limit`."""
    layer = jnp.arange(len(pilots.values))[:, None, None]
    pilots = pilots._replace(values=jnp.where((layer >= first) & (layer < stop), pilots.values, 0))
    heard = matching.finite_at_unit_power(jnp.where(pilots.band, grid[:, pilots.symbols], 0))
    streams = matching.combine(matching.stream_weights(heard), heard)
    delay = matching.strongest_delay(streams, pilots, limit)
    match = matching.match(streams, pilots, delay)
    # A comb's delays repeat after half the range.
    num_tries = matching.num_delays(pilots, jnp.minimum(2 * limit, 0.5))
    return _GridMatch(num_tries * match.chance, match.surprise, delay)
