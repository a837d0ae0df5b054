"""The cyclic redundancy checks of TS 38.212 §5.1."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32, UInt8

from jaxphy.nr.grid.shift_register import powers_of_x


class Crc(NamedTuple):
    polynomial: int  # with its leading term

    @property
    def length(self) -> int:
        return self.polynomial.bit_length() - 1

    def attach(self, bits: UInt8[Array, "... n"]) -> UInt8[Array, "... n_with_crc"]:
        remainder = self._remainder(bits, num_zeros_after=self.length)
        parity = [remainder >> place & 1 for place in reversed(range(self.length))]
        return jnp.concatenate([bits, jnp.stack(parity, axis=-1).astype(jnp.uint8)], axis=-1)

    def holds(self, bits: UInt8[Array, "... n_with_crc"]) -> Bool[Array, "..."]:
        return self._remainder(bits) == 0

    def _remainder(self, bits: Array, num_zeros_after: int = 0) -> Int32[Array, "..."]:
        # Division is linear, so each bit adds its own remainder and none waits for another.
        powers = powers_of_x(self.polynomial, bits.shape[-1] + num_zeros_after)
        own = lax.broadcast(powers[num_zeros_after:][::-1].view(np.int32), bits.shape[:-1])
        return lax.reduce_xor(jnp.where(bits == 0, 0, own), (bits.ndim - 1,))


LONG_BLOCK = Crc(0x1864CFB)  # CRC24A
CODE_BLOCK = Crc(0x1800063)  # CRC24B
SHORT_BLOCK = Crc(0x11021)  # CRC16
