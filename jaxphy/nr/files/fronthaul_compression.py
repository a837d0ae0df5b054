"""Which compression the packets have. Their lengths must confirm it, whether stated or not."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxphy.nr.files.fronthaul_packets import Capture
from jaxphy.nr.files.fronthaul_sections import (
    BLOCK_FLOAT,
    MAX_WIDTH,
    METHODS,
    PLAIN,
    Layout,
    Walk,
    each_prb,
    prb_bytes,
    walk_samples,
)
from jaxphy.nr.grid.numerology import MAX_PRB

_WIDTHS = range(1, MAX_WIDTH + 1)
_LAYOUTS = [
    Layout(),
    *(Layout(method, width) for method in (BLOCK_FLOAT, PLAIN) for width in _WIDTHS),
]
_NUM_SCREENED = 256


class Stated(NamedTuple):
    """What the caller said of the compression. None leaves a setting to the packets."""

    compression: str | None
    width: int | None
    compression_header: bool | None

    def allows(self, layout: Layout, sections: np.recarray) -> bool:
        return bool(
            self.compression_header in (None, not layout.width)
            and (self.width is None or (sections.width == self.width).all())
            and (not self.compression or (sections.method == METHODS.index(self.compression)).all())
        )

    def __str__(self) -> str:
        settings = self._asdict().items()
        return ", ".join(f"{name}={value!r}" for name, value in settings if value is not None)


@dataclasses.dataclass(frozen=True)
class UserPlane:
    """The messages that carry samples, and what is needed to follow their sections."""

    capture: Capture
    messages: np.recarray
    num_prb: int
    ignore_payload_size: bool

    def walk(self, layout: Layout, stride: int = 1) -> Walk:
        messages = self.messages[::stride]
        return walk_samples(self.capture, messages, self.num_prb, layout, self.ignore_payload_size)

    @property
    def stride(self) -> int:
        """That of a few messages from all over the capture, which rule out most layouts."""
        return -(-len(self.messages) // _NUM_SCREENED)

    def fitting(self) -> dict[Layout, Walk]:
        """The layouts that some message confirms and none contradicts."""
        likely = (layout for layout in _LAYOUTS if not self.walk(layout, self.stride).fails.any())
        walks = ((layout, self.walk(layout)) for layout in likely)
        return {layout: walk for layout, walk in walks if walk.fits.any() and not walk.fails.any()}


def find_sections(plane: UserPlane, stated: Stated) -> tuple[Layout, np.recarray]:
    """The one layout that fits both the packets and what was stated, and the sections under it."""
    fitting = plane.fitting()
    allowed = [layout for layout, walk in fitting.items() if stated.allows(layout, walk.sections)]
    if not fitting:
        raise ValueError(_why_nothing_fits(plane, stated))
    if not allowed:
        raise ValueError(f"its packets do not fit {stated}; they fit {_settings(fitting)}")
    if len(allowed) > 1:
        raise ValueError(f"its packets fit {_settings(fitting)}; pass what the radio unit uses")
    (layout,) = allowed
    sections = fitting[layout].sections
    if (method := sections.method.max()) > BLOCK_FLOAT:
        raise ValueError(
            f"its samples are compressed by {METHODS[method]}, which is not supported; set the "
            "radio unit to block floating point, or to no compression"
        )
    if layout.width:
        _check_beyond_doubt(plane, stated, layout, fitting[layout])
    return layout, sections


def _check_beyond_doubt(plane: UserPlane, stated: Stated, layout: Layout, walk: Walk) -> None:
    """Without a udCompHdr, lengths can fit by chance. Only the caller can then settle it."""
    is_whole = plane.messages.kept_end >= plane.messages.wire_end
    if stated.width is None and not (walk.fits & is_whole).any():
        raise ValueError(
            "the snap length cut its packets, which leaves their compression in doubt; with one "
            f"section each they fit {layout}, so pass that if the radio unit uses it"
        )
    if stated.compression:
        return
    if _uses_reserved_bits(plane.capture, walk.sections):
        raise ValueError(
            f"its packets are as long as with {layout}, but their exponents have reserved bits "
            "set; check num_prb, and pass those settings only if the radio unit uses neither "
            "µ-law nor block scaling"
        )
    # With a wrong num_prb, block floating point can have the length of narrower plain samples.
    if layout.method == PLAIN and (others := _other_carriers(plane, Stated("bfp", None, None))):
        raise ValueError(
            f"its packets fit (num_prb={plane.num_prb}, {layout}) or {' or '.join(others)}; pass "
            "what the radio unit uses"
        )


def describe(layout: Layout, sections: np.recarray) -> str:
    """The arguments of `read_fronthaul` that say what the sections have."""
    if layout.width or np.ptp(sections.width) or np.ptp(sections.method):
        return str(layout)
    return f"compression={METHODS[sections.method[0]]!r}, width={sections.width[0]}, {layout}"


def _settings(walks: dict[Layout, Walk]) -> str:
    return " or ".join(f"({describe(layout, walk.sections)})" for layout, walk in walks.items())


def _uses_reserved_bits(capture: Capture, sections: np.recarray) -> bool:
    """µ-law and block scaling have the lengths of block floating point, but fill the first byte."""
    sections = sections[sections.method != PLAIN]
    size = prb_bytes(sections.method, sections.width)
    return any(
        (capture.data[sections.start[section] + place * size[section]] >> 4).any()
        for section, place in each_prb(sections.num_kept)
    )


def _why_nothing_fits(plane: UserPlane, stated: Stated) -> str:
    messages = plane.messages
    best = max(_LAYOUTS, key=lambda layout: plane.walk(layout, plane.stride).fits.sum())
    _, fits, fails = plane.walk(best)
    if others := _other_carriers(plane, stated):
        return (
            f"its sections span the whole carrier and do not fit num_prb={plane.num_prb}; they "
            f"fit {' or '.join(others)}"
        )
    if fits.any():
        odd = messages[fails][0]
        return (
            f"packet {odd.packet} (eAxC {odd.eaxc}) does not fit {best}, as {fits.sum():,} of "
            f"{len(messages):,} messages do; leave it out with eaxc=..., or with editcap"
        )
    if dataclasses.replace(plane, ignore_payload_size=True).fitting():
        return "its eCPRI headers state wrong payload sizes; pass ignore_payload_size=True"
    if (messages.kept_end < messages.wire_end).any():
        return (
            "the snap length cut its packets too short to confirm their compression; capture "
            "whole packets, with tcpdump -s 0"
        )
    return (
        f"packet {messages.packet[0]} fits neither plain samples nor block floating point of 1 to "
        f"{MAX_WIDTH} bits; check that this is O-RAN's user plane, with one of those"
    )


def _other_carriers(plane: UserPlane, stated: Stated) -> list[str]:
    """The other values of `num_prb` that fit, if a section leaves its size to that setting."""
    messages = plane.messages[plane.capture.uint(plane.messages.start + 3) == 0]
    if not len(messages):
        return []
    found = []
    after_header = messages.end[0] - messages.start[0] - 4
    for num_prb in range(MAX_PRB, 0, -1):
        if after_header % num_prb not in (0, 2):  # A udCompHdr takes two bytes.
            continue
        for layout, walk in dataclasses.replace(plane, num_prb=num_prb).fitting().items():
            is_credible = not _uses_reserved_bits(plane.capture, walk.sections)
            if is_credible and stated.allows(layout, walk.sections):
                found.append(f"(num_prb={num_prb}, {describe(layout, walk.sections)})")
    return found
