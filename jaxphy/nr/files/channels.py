"""A channel from a file of paths or of frequency responses."""

import os

from jaxphy._files.arrays import open_arrays
from jaxphy._files.complex_parts import read_joined
from jaxphy._files.paths import as_path
from jaxphy.nr.channels.paths import PathChannel
from jaxphy.nr.channels.stored import StoredChannel

_NAMES = "h", "gains", "delays", "dopplers", "a", "tau", "doppler", "carrier_frequency"


def load_channel(path: str | os.PathLike[str]) -> PathChannel | StoredChannel:
    """The names of the file's arrays are the arguments of a model. Paths are normalised."""
    with open_arrays(path := as_path(path)) as file:
        keys = {key.lower(): key for key in file.entries}
        found = {name: read_joined(file, keys[name]) for name in _NAMES if name in keys}
        kinds = [found.keys() >= set(x) for x in (["h"], ["gains", "delays"], ["a", "tau"])]
        if sum(kinds) != 1:
            raise ValueError(
                f"{path} must hold one channel: h, or gains and delays, or Sionna RT's a and tau; "
                f"it holds {file.describe()}"
            )
    if "h" in found:
        return StoredChannel(found["h"])
    if kinds[1]:
        # MATLAB keeps a list as a row or a column.
        lists = found["delays"], found.get("dopplers", found.get("doppler", found["delays"] * 0))
        delays, dopplers = (x.ravel() if x.ndim == 2 and 1 in x.shape else x for x in lists)
        return PathChannel(found["gains"], delays, dopplers).normalised()
    frequency = found["carrier_frequency"].squeeze() if "carrier_frequency" in found else None
    return PathChannel.from_sionna(
        found["a"],
        found["tau"],
        found.get("doppler", found.get("dopplers")),
        carrier_frequency=frequency,
    )
