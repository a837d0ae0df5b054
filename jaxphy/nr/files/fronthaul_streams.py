"""One radio unit's uplink among the messages of a capture, and the slot of each message."""

import re
from typing import Any, NamedTuple

import numpy as np

from jaxphy.nr.files.fronthaul_packets import CONTROL_PLANE, USER_PLANE, Capture
from jaxphy.nr.files.fronthaul_sections import section_types

SUBFRAMES_PER_FRAME = 10
_FRAME_SECONDS = 0.01
_NUM_FRAME_IDS = 256
_DATA_REQUEST, _PRACH_REQUEST = 1, 3  # section types


class Uplink(NamedTuple):
    source: str
    eaxc: np.ndarray  # of each antenna
    samples: np.recarray  # the antennas' user-plane messages
    prach: np.recarray  # the PRACH messages on the same ids, which count in the same sequences
    requests: np.recarray  # the control-plane messages that ask for the samples


def parse_address(source: Any) -> int:
    if not isinstance(source, str) or not re.fullmatch(r"(?i)([0-9a-f]{2}([:-]|$)){6}", source):
        raise ValueError(f"source must be a MAC address like '02:00:00:00:00:01', got {source!r}")
    return int(re.sub("[:-]", "", source), 16)


def select_uplink(
    capture: Capture,
    messages: np.recarray,
    slots_per_subframe: int,
    source: int | None,
    vlan: int | None,
    eaxc: tuple[int, ...] | None,
) -> Uplink:
    is_user = messages.plane == USER_PLANE
    is_uplink = messages.is_uplink & ~messages.is_later_fragment
    has_samples = is_user & is_uplink & (messages.filter_index == 0)
    if not has_samples.any():
        raise ValueError(
            f"none of its {len(messages):,} O-RAN messages holds uplink samples other than PRACH; "
            "capture what the radio unit sends, while the uplink is scheduled"
        )
    if vlan is not None:
        _check_among("vlan", [vlan], messages.vlan[has_samples].tolist())
        is_user &= messages.vlan == vlan
    address = _only_source(messages.source[has_samples & is_user], source)
    is_user &= messages.source == address
    if (fragments := messages.packet[is_user & messages.is_later_fragment]).size:
        raise ValueError(
            f"packet {fragments[0]} is a fragment of an eCPRI message, which is not supported; "
            "set the radio unit to split symbols into sections, or raise its MTU"
        )
    is_control = (messages.plane == CONTROL_PLANE) & (messages.destination == address)
    messages = messages[is_uplink & (is_user | is_control)]

    is_user, is_unfiltered = messages.plane == USER_PLANE, messages.filter_index == 0
    section_type = np.where(is_user, -1, section_types(capture, messages))
    is_request = (section_type == _DATA_REQUEST) & is_unfiltered
    ids = np.unique(messages.eaxc[is_user & is_unfiltered])
    if eaxc is None:
        # This finds PRACH on ids of its own, even if the radio unit leaves its filterIndex at 0.
        prach_ids = messages.eaxc[section_type == _PRACH_REQUEST]
        data_ids = messages.eaxc[is_request]
        if np.isin(ids, data_ids).any():
            ids = np.setdiff1d(ids, np.setdiff1d(prach_ids, data_ids))
    else:
        _check_among("eaxc", list(eaxc), ids.tolist())
        ids = np.array(eaxc)

    is_chosen = np.isin(messages.eaxc, ids)
    _check_times(messages[is_chosen & is_user & is_unfiltered], slots_per_subframe)
    subframe = _count_frames(messages) * SUBFRAMES_PER_FRAME + messages.subframe_id
    messages["slot"] = subframe * slots_per_subframe + messages.slot_id
    return Uplink(
        _format_address(address),
        ids,
        messages[is_chosen & is_user & is_unfiltered],
        messages[is_chosen & is_user & ~is_unfiltered],
        messages[is_chosen & is_request],
    )


def _format_address(address: int) -> str:
    return int(address).to_bytes(6).hex(":")


def _listed(values: list[Any], most: int = 16) -> str:
    distinct = sorted(set(values))
    return ", ".join(map(repr, distinct[:most])) + ", …" * (len(distinct) > most)


def _check_among(name: str, wanted: list[Any], found: list[Any]) -> None:
    if absent := sorted(set(wanted) - set(found)):
        raise ValueError(
            f"it has no uplink samples with {name} {absent[0]!r}; choose from {_listed(found)}"
        )


def _only_source(senders: np.ndarray, source: int | None) -> int:
    names = [_format_address(address) for address in np.unique(senders)]
    if source is not None:
        _check_among("source", [_format_address(source)], names)
        return source
    if len(names) > 1:
        raise ValueError(
            f"it holds the uplink of {len(names)} radio units; pass one of {_listed(names)} as "
            "source"
        )
    return senders[0]


def _check_times(samples: np.recarray, slots_per_subframe: int) -> None:
    if len(odd := samples[samples.subframe_id >= SUBFRAMES_PER_FRAME]):
        raise ValueError(
            f"packet {odd.packet[0]} has subframeId {odd.subframe_id[0]}, beyond 9; check that "
            "this is O-RAN's user plane, or remove the packet with editcap"
        )
    if (slot_id := int(samples.slot_id.max())) >= slots_per_subframe:
        raise ValueError(
            f"packet {samples.packet[samples.slot_id.argmax()]} has slotId {slot_id}, too high "
            f"for {15 * slots_per_subframe} kHz; pass a subcarrier_spacing of at least "
            f"{15 << slot_id.bit_length()}e3"
        )


def _count_frames(messages: np.recarray) -> np.ndarray:
    """Undo the wrap of frameId. The timestamps tell how many wraps a silence hides."""
    steps = np.diff(messages.frame_id)
    wraps = np.rint((np.diff(messages.seconds) / _FRAME_SECONDS - steps) / _NUM_FRAME_IDS)
    frames = messages.frame_id + _NUM_FRAME_IDS * np.r_[0, np.cumsum(wraps)].astype(np.int64)
    earliest = frames[messages.plane == USER_PLANE].min()
    return frames - earliest // _NUM_FRAME_IDS * _NUM_FRAME_IDS
