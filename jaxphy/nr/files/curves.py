"""Block error rates as CSV."""

import csv
import io
import os
from pathlib import Path

import numpy as np

from jaxphy._core.atomic import atomic_write
from jaxphy.nr.link.curves import BlerCurves, check_curves

_HEADER = ("estimator", "snr_db", "ue", "slots", "errors", "bler", "bler_low", "bler_high")


def save_bler(path: str | os.PathLike[str], curves: BlerCurves) -> None:
    """Write a CSV row for each estimator, SNR and UE, with the 95% confidence interval."""
    text = as_csv(curves)
    with atomic_write(Path(path)) as file:
        file.write(text.encode())


def as_csv(curves: BlerCurves) -> str:
    check_curves(curves)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_HEADER)
    rates = np.stack([curves.bler, *curves.interval()], axis=-1)
    for estimator, point, ue in np.ndindex(curves.num_errors.shape):
        if slots := curves.num_slots[estimator, point]:
            place = (curves.estimators[estimator], f"{curves.snr_db[point]:.10g}", ue)
            counts = (slots, curves.num_errors[estimator, point, ue])
            writer.writerow([*place, *counts, *(f"{x:.6g}" for x in rates[estimator, point, ue])])
    return text.getvalue()
