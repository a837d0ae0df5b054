"""Delay profiles: a user's, or those of TR 38.901 §7.7.2 and TS 38.101-4 Annex B."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from jaxphy._core import checks
from jaxphy._files.tables import table
from jaxphy.nr.channels import ranges

_MAX_TAPS = 1024


@dataclasses.dataclass(frozen=True, init=False)
class DelayProfile:
    """Rayleigh taps of your own, for `TdlChannel`. Their powers are scaled to add up to 1. Static.

    Attributes:
        delays: In seconds.
        powers_db: One for each delay.
        direct_power_db: That of a line of sight at no delay, or None.
    """

    delays: tuple[float, ...]
    powers_db: tuple[float, ...]
    direct_power_db: float | None

    def __init__(self, delays: Any, powers_db: Any, direct_power_db: float | None = None) -> None:
        delays, powers_db = (
            np.atleast_1d(checks.host_array(name, value, "iuf"))
            for name, value in (("delays", delays), ("powers_db", powers_db))
        )
        if delays.ndim > 1 or delays.shape != powers_db.shape or not 0 < len(delays) <= _MAX_TAPS:
            raise ValueError(
                f"delays and powers_db must list the same 1 to {_MAX_TAPS} taps, got shapes "
                f"{delays.shape} and {powers_db.shape}"
            )
        checks.reals_in("delays", delays, *ranges.DELAY_SPREAD)
        checks.reals_in("powers_db", powers_db, *ranges.POWER_DB)
        if direct_power_db is not None:
            low, high, _ = ranges.POWER_DB
            direct_power_db = checks.static_real("direct_power_db", direct_power_db, low, high)
        vars(self).update(
            delays=tuple(delays.tolist()),
            powers_db=tuple(powers_db.tolist()),
            direct_power_db=direct_power_db,
        )


class Profile(NamedTuple):
    delays: np.ndarray  # of the Rayleigh paths: in delay spreads if `scalable`, or else in seconds
    powers: np.ndarray
    direct_power: float  # of the line of sight, at no delay. With `powers` it adds up to 1.
    scalable: bool


def profile_of(model: str | DelayProfile) -> Profile:
    if isinstance(model, str):
        return profiles()[model]
    direct = () if model.direct_power_db is None else (model.direct_power_db,)
    return _normalised(model.delays, model.powers_db, direct, scalable=False)


@functools.cache
def profiles() -> dict[str, Profile]:
    """The standards', as Sionna 2.2.0 lists them."""
    paths: dict[str, list[dict[str, str]]] = {}
    for row in table(__package__, "tdl_profiles"):
        paths.setdefault(row["model"], []).append(row)
    return {model: _profile(rows) for model, rows in paths.items()}


def _profile(rows: list[dict[str, str]]) -> Profile:
    scalable = rows[0]["delay_unit"] == "normalised"
    fading = [row for row in rows if row["fading"] == "rayleigh"]
    delays = [float(row["delay"]) * (1 if scalable else 1e-9) for row in fading]
    direct = [float(row["power_db"]) for row in rows if row not in fading]
    return _normalised(delays, [float(row["power_db"]) for row in fading], direct, scalable)


def _normalised(delays: Any, powers_db: Any, direct_db: Any, scalable: bool) -> Profile:
    powers, direct = (10 ** (np.array(x) / 10) for x in (powers_db, direct_db))
    total = powers.sum() + direct.sum()
    return Profile(
        np.array(delays, np.float32),
        (powers / total).astype(np.float32),
        float(direct.sum() / total),
        scalable,
    )
