"""UEs whose hops have one size pass through the estimator together."""

import functools
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32

from jaxphy.nr.srs.layout import Sounding
from jaxphy.nr.srs.windows import Band


class Kind(NamedTuple):
    band: Band
    hop_of_symbols: tuple[int, ...]
    ues: np.ndarray  # their places among all UEs
    ports: np.ndarray  # likewise
    num_ports: np.ndarray  # of each UE

    @classmethod
    def all_of(cls, sounding: Sounding) -> list[Self]:
        keys = [(Band(x.comb, x.num_pilots), x.hop_of_symbols) for x in sounding.forms]
        counts, kinds = np.array(sounding.ports_per_ue, np.int32), []
        for key in dict.fromkeys(keys):
            is_one = np.array([own == key for own in keys])
            ues, ports = np.flatnonzero(is_one), np.flatnonzero(is_one[sounding.ue_of_ports])
            kinds.append(cls(*key, ues, ports, counts[ues]))
        return kinds

    @property
    def symbols_of_hops(self) -> list[list[int]]:
        hops = np.array(self.hop_of_symbols)
        return [np.flatnonzero(hops == hop).tolist() for hop in range(hops.max() + 1)]

    @property
    def ue_of_ports(self) -> np.ndarray:
        """Counted within the kind."""
        return np.repeat(np.arange(len(self.ues), dtype=np.int32), self.num_ports)

    def to_ports(self, values: Array) -> Array:
        """From `[ue, ...]` to `[port, ...]`. Unlike a gather, a repeat costs a GPU no kernel."""
        if np.ptp(self.num_ports):
            return values[self.ue_of_ports]
        return values.repeat(int(self.num_ports[0]), axis=0)

    def mean_over_ports(self, values: Array) -> Array:
        """From `[port, ...]` to `[ue, ...]`."""
        each = self._each_port(values)
        return functools.reduce(jnp.add, each) / len(each)

    def max_over_ports(self, values: Array) -> Array:
        return functools.reduce(jnp.maximum, self._each_port(values))

    @property
    def ports_of_ues(self) -> Int32[np.ndarray, "ue port"]:
        """Within the kind. A UE with fewer ports than another gives each of them equally often."""
        first = np.cumsum(self.num_ports, dtype=np.int32) - self.num_ports
        port = np.arange(self.num_ports.max(), dtype=np.int32)
        return first[:, None] + port % self.num_ports[:, None]

    def _each_port(self, values: Array) -> list[Array]:
        if self.num_ports.max() == 1:
            return [values]
        return [values[ports] for ports in self.ports_of_ues.T]
