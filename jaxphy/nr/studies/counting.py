"""Keeping a study's counts."""

import functools

import numpy as np
from jaxtyping import Int

from jaxphy._files.text import printable
from jaxphy.nr.studies.curves import BlerCurves, check_curves, count_transmissions

Point = tuple[int, int]  # the indices of a curve and of an SNR

same_snr = functools.partial(np.isclose, rtol=1e-9, atol=0)  # A CSV keeps 10 digits.


def blank_curves(
    labels: tuple[str, ...], points: np.ndarray, block_size: np.ndarray, num_transmissions: int
) -> BlerCurves:
    shape = len(labels), len(points), block_size.shape[-1]
    again = np.zeros((*shape, num_transmissions - 1), int) if num_transmissions > 1 else None
    slots, errors = np.zeros(shape[:2], int), np.zeros(shape, int)
    return BlerCurves(labels, points, slots, errors, again, block_size)


def resumed(blank: BlerCurves, earlier: BlerCurves) -> BlerCurves:
    """The labels and SNRs of `blank`, followed by any others, with the counts of `earlier`."""
    check_curves(earlier, "resume")
    assert blank.block_size is not None
    num_ues, num_transmissions = blank.num_errors.shape[-1], count_transmissions(blank)
    for noun, then, now in [
        ("UEs", earlier.num_errors.shape[-1], num_ues),
        ("transmissions of a block", count_transmissions(earlier), num_transmissions),
    ]:
        if then != now:
            raise ValueError(
                f"resume has {then} {noun} and this sweep has {now}; pass the curves of the same "
                "link"
            )
    unknown = np.zeros((len(earlier.estimators), num_ues), int)
    known = unknown if earlier.block_size is None else earlier.block_size
    sizes = dict(zip(blank.estimators, blank.block_size, strict=True))
    for label, size in zip(earlier.estimators, known, strict=True):
        if (sizes.setdefault(label, size) != size).any() and size.any():
            raise ValueError(
                f"resume has blocks of {size.tolist()} bits for {label!r}, and this sweep of "
                f"{sizes[label].tolist()}; pass the curves of the same link"
            )
    labels, points = tuple(sizes), blank.snr_db
    points = np.append(points, [x for x in earlier.snr_db if not same_snr(points, x).any()])
    curves = blank_curves(labels, points, np.array(list(sizes.values())), num_transmissions)
    for at in zip(*np.nonzero(earlier.num_slots), strict=True):
        to = labels.index(earlier.estimators[at[0]]), same_snr(points, earlier.snr_db[at[1]])
        curves.num_slots[to], curves.num_errors[to] = earlier.num_slots[at], earlier.num_errors[at]
        if curves.num_retransmissions is not None and earlier.num_retransmissions is not None:
            curves.num_retransmissions[to] = earlier.num_retransmissions[at]
    return curves


def has_enough(curves: BlerCurves, at: Point, num_errors: int, max_slots: int) -> bool:
    return curves.num_slots[at] >= max_slots or curves.num_errors[at].min() >= num_errors


def add_blocks(
    curves: BlerCurves, at: Point, failures: Int[np.ndarray, "block ue"], num_errors: int
) -> None:
    """Up to the very one that makes the errors enough. `failures` counts its failed attempts."""
    failed = failures[..., None] > np.arange(count_transmissions(curves))
    totals = curves.num_errors[at] + failed[..., -1].cumsum(axis=0)
    failed = failed[: (totals.min(axis=1) < num_errors).sum() + 1]
    curves.num_slots[at] += len(failed)
    curves.num_errors[at] += failed[..., -1].sum(axis=0)
    if curves.num_retransmissions is not None:
        curves.num_retransmissions[at] += failed[..., :-1].sum(axis=0)


def describe(curves: BlerCurves, at: Point) -> str:
    place = f"{printable(curves.estimators[at[0]])} at {curves.snr_db[at[1]]:g} dB"
    return f"{place}: {curves.num_errors[at].min()} errors in {curves.num_slots[at]} slots"
