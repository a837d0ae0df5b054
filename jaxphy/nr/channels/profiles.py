"""The delay profiles of TR 38.901 §7.7.2 and TS 38.101-4 Annex B, as Sionna 2.2.0 lists them."""

import functools
from typing import NamedTuple

import numpy as np

from jaxphy._files.tables import table


class Profile(NamedTuple):
    delays: np.ndarray  # of the Rayleigh paths: in delay spreads if `scalable`, or else in seconds
    powers: np.ndarray
    direct_power: float  # of the line of sight, at no delay. With `powers` it adds up to 1.
    scalable: bool


@functools.cache
def profiles() -> dict[str, Profile]:
    paths: dict[str, list[dict[str, str]]] = {}
    for row in table(__package__, "tdl_profiles"):
        paths.setdefault(row["model"], []).append(row)
    return {model: _profile(rows) for model, rows in paths.items()}


def _profile(rows: list[dict[str, str]]) -> Profile:
    scalable = rows[0]["delay_unit"] == "normalised"
    delays = np.array([float(row["delay"]) for row in rows]) * (1 if scalable else 1e-9)
    powers = np.array([10 ** (float(row["power_db"]) / 10) for row in rows])
    powers /= powers.sum()
    fades = np.array([row["fading"] == "rayleigh" for row in rows])
    return Profile(
        delays[fades].astype(np.float32),
        powers[fades].astype(np.float32),
        float(powers[~fades].sum()),
        scalable,
    )
