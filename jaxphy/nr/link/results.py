"""What the receiver returns. The large arrays are properties, computed only when they are used."""

import functools
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex64, Float32, Int32, UInt8

from jaxphy._core import checks
from jaxphy._core.struct import Struct, static
from jaxphy.nr.coding.block import TransportBlock
from jaxphy.nr.coding.mixed import unpack_rows
from jaxphy.nr.coding.pool import SoftPool
from jaxphy.nr.coding.soft_sums import sum_llrs
from jaxphy.nr.coding.words import Transmission
from jaxphy.nr.control.multiplexing import Control
from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.detection.equalizer import Equalized
from jaxphy.nr.link.control import separate_pusch
from jaxphy.nr.link.evidence import (
    Evidence,
    data_of_ues,
    data_on_carriers,
    estimate_of,
    mean_sinr_db,
    pool_heard,
)
from jaxphy.nr.measurement.signal import Signal
from jaxphy.nr.slot.form import Form
from jaxphy.nr.slot.pieces import join_pieces


class _WithControl:
    """The flags of each part of the control information, `[..., ue]`: False where it is absent.

    A part of 12 bits or more has passed its CRC. A shorter one has none, and its flag says that it
    stands out from noise: a UE that sent no ACK is taken for one at the rate `false_alarm`.
    """

    crc_ok: Bool[Array, "... ue"]
    _control: Control | None

    @property
    def ack_ok(self) -> Bool[Array, "... ue"]:
        return self._is_ok("ack")

    @property
    def csi1_ok(self) -> Bool[Array, "... ue"]:
        return self._is_ok("csi1")

    @property
    def csi2_ok(self) -> Bool[Array, "... ue"]:
        return self._is_ok("csi2")

    def _is_ok(self, part: str) -> Array:
        if self._control is None:
            return jnp.zeros_like(self.crc_ok)
        return self._control.ok[..., PARTS.index(part)]

    def _bits(self, part: str) -> UInt8[Array, "... ue bit"]:
        if self._control is None:
            return jnp.zeros((*self.crc_ok.shape, 0), jnp.uint8)
        return jnp.unpackbits(self._control.data[..., PARTS.index(part), :], axis=-1)

    def _flags(self) -> list[str]:
        return [f"{part}_ok" for part in PARTS] if self._control else []


class Received(Struct, _WithControl):
    """The result of `receive`. Tuples have an entry for each UE.

    Attributes:
        bits: The transport blocks. Trust them only where `crc_ok`.
        crc_ok, code_block_ok, num_iterations: As in `Decoded`. For a UE without data, `crc_ok` says
            that it was detected and its CSI is ok.
        ack_bits, csi1_bits, csi2_bits: The control information. Trust each only where its flag is
            set: `ack_ok`, `csi1_ok` or `csi2_ok`.
        noise_var: The variance of noise and interference; as the next two, over all the pieces.
        signal: Each UE's power, frequency offset and timing, and whether it was detected.
        noise_trusted: As in `ChannelState`.
    """

    bits: tuple[UInt8[Array, "... size"], ...]
    crc_ok: Bool[Array, "... ue"]
    code_block_ok: tuple[Bool[Array, "... code_block"], ...]
    num_iterations: tuple[Int32[Array, "... code_block"], ...]
    _evidence: Evidence
    _sent: tuple[Transmission, ...]
    _earlier: tuple[Array | None, ...]
    _control: Control | None
    _blocks: tuple[TransportBlock | None, ...] = static()
    _form: Form = static()

    @property
    def ack_bits(self) -> tuple[UInt8[Array, "... bit"], ...]:
        return self._of_ues("ack")

    @property
    def csi1_bits(self) -> tuple[UInt8[Array, "... bit"], ...]:
        return self._of_ues("csi1")

    @property
    def csi2_bits(self) -> tuple[UInt8[Array, "... bit"], ...]:
        return self._of_ues("csi2")

    @property
    def noise_var(self) -> Float32[Array, "..."]:
        return pool_heard(self._evidence.heard)[1]

    @property
    def signal(self) -> Signal:
        return pool_heard(self._evidence.heard)[0]

    @property
    def noise_trusted(self) -> Bool[Array, "..."] | None:
        flags: list[Any] = [heard.noise_trusted for heard in self._evidence.heard]
        return None if flags[0] is None else functools.reduce(jnp.logical_and, flags)[..., 0]

    @property
    def llr(self) -> tuple[Float32[Array, "... coded_bit"], ...]:
        """Of each code word as it was sent: scrambled, with any UCI. They are differentiable."""
        return tuple(self._form.split(self._evidence.llr(jnp.float32)))

    @property
    def soft_buffer(self) -> tuple[Float32[Array, "... code_block n"] | None, ...]:
        """To pass to `receive` with a retransmission."""
        llr = self._evidence.llr(jnp.float32)
        llr = separate_pusch(llr, self._sent, self._form) if self._form.placement else llr
        each_ue = zip(self._blocks, self._form.split(llr), self._earlier, self._sent, strict=True)
        return tuple(sum_llrs(*own) if own[0] else None for own in each_ue)

    @property
    def h(self) -> Complex64[Array, "... antenna layer 14 subcarrier"]:
        """The estimate that the slot was equalised with, over the group's width.

        Each hop has its own symbols, and the gaps of a `prb_mask` are zero.
        """
        estimates = list(map(estimate_of, self._evidence.heard))
        return join_pieces(self._form.pieces, self._form.num_prb, estimates)

    @property
    def equalized(self) -> tuple[Equalized, ...]:
        """Each UE's data symbols and their variances, as from `extract_symbols`."""
        evidence = self._evidence
        return data_of_ues(evidence.sources, evidence.equalized, self._form)

    @property
    def equalized_sinr_db(self) -> Float32[Array, "... ue"]:
        """The mean SINR of those symbols."""
        return mean_sinr_db(self._evidence.sources, self._evidence.equalized)

    def _of_ues(self, part: str) -> tuple[Array, ...]:
        placement, bits = self._form.placement, jnp.unstack(self._bits(part), axis=-2)
        if placement is None:
            return bits
        counts = placement.num_bits[:, PARTS.index(part)]
        return tuple(own[..., :count] for own, count in zip(bits, counts, strict=True))

    def _shown(self) -> dict[str, Any]:
        names = (
            "bits",
            "crc_ok",
            *self._flags(),
            "noise_var",
            "signal",
            "noise_trusted",
            "code_block_ok",
            "num_iterations",
        )
        return {name: getattr(self, name) for name in names}


class ReceivedSchedule(Struct, _WithControl):
    """The result of `receive_schedule`. UEs come in the order of the groups, and then padding.

    Attributes:
        crc_ok: As in `Received`. False for padding.
        valid: False for padding, and for a UE whose traced row breaks a rule.
        data, first_byte, size, code_block_ok, num_iterations, pool: As in `DecodedTable`.
        first_code_block: Where each UE's code blocks start in `code_block_ok` and `num_iterations`.
        first_coded_bit: Likewise in `llr`.
        ack_bits, csi1_bits, csi2_bits: `[..., ue, bit]`, each followed by zeros.
        ack_ok, csi1_ok, csi2_ok: As in `Received`.
        noise_var: Each row's. NaN if it is not valid, and 0 for padding, as in `signal`.
        signal, noise_trusted: As in `Received`.
    """

    crc_ok: Bool[Array, "... ue"]
    valid: Bool[Array, "... ue"]
    data: UInt8[Array, "... byte"]
    first_byte: Int32[Array, "... ue"]
    size: Int32[Array, "... ue"]
    code_block_ok: Bool[Array, "... code_block"]
    num_iterations: Int32[Array, "... code_block"]
    first_code_block: Int32[Array, "... ue"]
    pool: SoftPool | None
    first_coded_bit: Int32[Array, "... ue"]
    _evidence: Evidence
    _control: Control | None

    def unpack(self, part: Literal["data", "ack", "csi1", "csi2"] = "data") -> list[np.ndarray]:
        """On the host: a uint8 array of bits for each UE, up to the padding."""
        checks.choice("part", part, ("data", *PARTS))
        blocks = unpack_rows(self.data, self.first_byte, self.size, self.valid)
        if part == "data" or self._control is None:
            return blocks if part == "data" else [block[:0] for block in blocks]
        data, _, counts = (np.asarray(x)[: len(blocks), PARTS.index(part)] for x in self._control)
        return [np.unpackbits(own, count=count) for own, count in zip(data, counts, strict=True)]

    @property
    def ack_bits(self) -> UInt8[Array, "... ue bit"]:
        return self._bits("ack")

    @property
    def csi1_bits(self) -> UInt8[Array, "... ue bit"]:
        return self._bits("csi1")

    @property
    def csi2_bits(self) -> UInt8[Array, "... ue bit"]:
        return self._bits("csi2")

    @property
    def noise_var(self) -> Float32[Array, "... group"]:
        return self._evidence.heard[0].noise_var

    @property
    def signal(self) -> Signal:
        return self._evidence.heard[0].signal

    @property
    def noise_trusted(self) -> Bool[Array, "... group"] | None:
        return self._evidence.heard[0].noise_trusted

    @property
    def llr(self) -> Float32[Array, "... coded_bit"]:
        """Those of all UEs end to end, scrambled, and then zeros. They are differentiable."""
        return self._evidence.llr(jnp.float32)

    @property
    def h(self) -> Complex64[Array, "... cell antenna layer 14 subcarrier"]:
        """The estimate that each group was equalised with, on its own PRBs and symbols."""
        return estimate_of(self._evidence.heard[0])

    @property
    def equalized(self) -> Equalized:
        """`[..., cell, layer, 14, subcarrier]`, after any inverse DFT; zero without data."""
        return data_on_carriers(self._evidence.sources, self._evidence.equalized)

    @property
    def equalized_sinr_db(self) -> Float32[Array, "... ue"]:
        """The mean SINR of each UE's symbols."""
        return mean_sinr_db(self._evidence.sources, self._evidence.equalized)

    def _shown(self) -> dict[str, Any]:
        names = "crc_ok", "valid", "data", "size", "noise_var", "signal", "noise_trusted", "pool"
        return {name: getattr(self, name) for name in (*names, *self._flags())}
