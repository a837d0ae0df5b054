"""A channel that is a set of measured or simulated frequency responses."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.struct import Struct
from jaxphy.nr.channels.paths import check_ends, check_gains
from jaxphy.nr.channels.protocol import Link
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT


class StoredChannel(Struct):
    """A `ChannelModel` whose key picks one example, uniformly, for all times.

    Attributes:
        h: `[..., example, antenna, port, 14 or 1, subcarrier]`, a leaf. It is used as given, and
            `snr_db` assumes a mean power of 1.
    """

    h: Complex64[Array, "... example antenna port symbol subcarrier"]

    def __init__(self, h: Any) -> None:
        h = check_gains("h", h)
        if h.ndim < 5 or 0 in h.shape[-5:] or h.shape[-2] not in (1, SYMBOLS_PER_SLOT):
            raise ValueError(
                "h must be [..., example, antenna, port, 14 or 1, subcarrier], none of them empty, "
                f"got shape {h.shape}; for one example pass h[None]"
            )
        self._set(h=checks.leaf(h, np.complex64))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.h.shape[:-5]

    @property
    def num_antennas(self) -> int:
        return self.h.shape[-4]

    def __call__(
        self, key: PRNGKeyArray, link: Link
    ) -> Complex64[Array, "antenna port symbol subcarrier"]:
        if self.batch_shape:
            raise ValueError("a batch of channels cannot be called; pass it to sample_channel")
        if self.h.shape[-2] not in (1, len(link.offsets)):
            raise ValueError("a StoredChannel cannot run in the time domain; use nr.PathChannel")
        check_ends("h", self.h.shape[1:3], link)
        if (stored := self.h.shape[-1]) != (wanted := len(link.frequencies)):
            raise ValueError(
                f"h has {stored} subcarriers, but the {wanted // SUBCARRIERS_PER_PRB} PRBs have "
                f"{wanted}; slice h, or change num_prb"
            )
        return self.h[jax.random.randint(key, (), 0, len(self.h), jnp.int32)]
