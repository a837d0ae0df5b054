"""A channel from a file of paths or of frequency responses."""

import os
from typing import Any

import numpy as np

from jaxphy._core import checks
from jaxphy._files.arrays import open_arrays
from jaxphy._files.complex_parts import read_joined
from jaxphy._files.paths import as_path
from jaxphy.nr.channels.paths import PathChannel, check_gains
from jaxphy.nr.channels.stored import StoredChannel

_NAMES = "h", "gains", "delays", "dopplers", "a", "tau", "doppler", "carrier_frequency"
_AXES = {"h": "example, antenna, port, 14 or 1, subcarrier", "gains": "antenna, port, path"}


def load_channel(path: str | os.PathLike[str]) -> PathChannel | StoredChannel:
    """The names of the file's arrays are the arguments of a model. It is scaled to unit power."""
    with open_arrays(path := as_path(path)) as file:
        keys = {key.lower(): key for key in file.entries}
        if path.suffix.lower() == ".npy":
            keys = dict.fromkeys(["h"], *file.entries)
        found = {name: read_joined(file, keys[name]) for name in _NAMES if name in keys}
        kinds = [x[0] for x in (["h"], ["gains", "delays"], ["a", "tau"]) if found.keys() >= set(x)]
        if len(kinds) != 1:
            raise ValueError(
                f"{path} must hold one channel: h, or gains and delays, or Sionna RT's a and tau; "
                f"it holds {file.describe()}"
            )
    try:
        return _model(kinds[0], {name: checks.array(name, x) for name, x in found.items()})
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _model(kind: str, found: dict[str, Any]) -> PathChannel | StoredChannel:
    gains, dopplers = found[kind], found.get("dopplers", found.get("doppler"))
    if kind in _AXES and gains.ndim != _AXES[kind].count(",") + 1:
        raise ValueError(f"{kind} must be [{_AXES[kind]}], got shape {gains.shape}")
    if not gains.any():
        raise ValueError(f"{kind} is all zeros")
    if kind == "h":
        h = check_gains("h", gains)
        return StoredChannel(h / np.sqrt(np.square(abs(h), dtype=float).mean()).item())
    if kind == "gains":
        # MATLAB keeps a list as a row or a column.
        lists = found["delays"], np.zeros(()) if dopplers is None else dopplers
        delays, dopplers = (x.ravel() if x.ndim == 2 and 1 in x.shape else x for x in lists)
        return PathChannel(gains, delays, dopplers).normalised()
    frequency = found["carrier_frequency"].squeeze() if "carrier_frequency" in found else None
    # NumPy saves Sionna's pair of real and imaginary parts as one array.
    is_pair = np.isrealobj(gains) and gains.ndim == (7 if frequency is None else 6)
    if gains.ndim > 4 and (count := gains.shape[int(is_pair)]) > 1:
        raise ValueError(f"a has {count} receivers; save the paths of one gNB")
    a = tuple(gains) if is_pair else gains
    return PathChannel.from_sionna(a, found["tau"], dopplers, carrier_frequency=frequency)
