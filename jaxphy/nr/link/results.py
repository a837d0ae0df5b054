"""What the receiver returns. The large arrays are properties, computed only when they are used."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Complex64, Float, Float32, Int32, UInt8

from jaxphy._core.struct import Struct, static
from jaxphy.nr.coding.block import TransportBlock
from jaxphy.nr.coding.mixed import unpack_rows
from jaxphy.nr.coding.pool import SoftPool
from jaxphy.nr.coding.soft_sums import sum_llrs
from jaxphy.nr.coding.words import Transmission
from jaxphy.nr.detection.detector import Methods
from jaxphy.nr.detection.equalizer import Equalized
from jaxphy.nr.link.detecting import (
    Detected,
    detect_with_functions,
    equalized_of,
    for_each_slot,
    llr_of,
)
from jaxphy.nr.link.hearing import Heard
from jaxphy.nr.measurement.signal import Signal
from jaxphy.nr.modulation.mapping import data_of_ues, on_carriers
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, stage, sum_parts, whole


class Evidence(Struct):
    """All that the LLRs follow from: the grid, and the channel at the DM-RS positions."""

    heard: Heard
    codewords: Codewords
    detected: Detected | None  # if there were functions of the user's
    methods: Methods | None = static()  # if there were none

    @classmethod
    def gather(cls, heard: Heard, codewords: Codewords, methods: Methods) -> "Evidence":
        if methods.are_ours:
            return cls(heard, codewords, None, methods)
        return cls(heard, codewords, detect_with_functions(heard, codewords, methods), None)

    def llr(self, dtype: DTypeLike) -> Float[Array, "... coded_bit"]:
        """`dtype` is a wish, which a user's functions need not follow."""
        if self.detected:
            return self.detected.llr
        return llr_of(self.heard, self.codewords, self.methods, dtype)

    @property
    def equalized(self) -> Equalized:
        if not self.detected:
            return equalized_of(self.heard, self.methods)
        if self.detected.equalized is None:
            raise ValueError("a detector gives only LLRs; for symbols, pass an equalizer instead")
        return self.detected.equalized


def split_llr(llr: Array, blocks: tuple[TransportBlock, ...]) -> tuple[Array, ...]:
    ends = np.cumsum([block.num_coded_bits for block in blocks])
    return tuple(jnp.split(llr, ends[:-1].tolist(), axis=-1))


class Received(Struct):
    """The result of `receive`. Tuples have an entry for each UE.

    Attributes:
        bits: The transport blocks. Trust them only where `crc_ok`.
        crc_ok, code_block_ok, num_iterations: As in `Decoded`.
        noise_var: The variance of noise and interference.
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
    _blocks: tuple[TransportBlock, ...] = static()

    @property
    def noise_var(self) -> Float32[Array, "..."]:
        return self._evidence.heard.noise_var[..., 0]

    @property
    def signal(self) -> Signal:
        return self._evidence.heard.signal

    @property
    def noise_trusted(self) -> Bool[Array, "..."] | None:
        trusted = self._evidence.heard.noise_trusted
        return None if trusted is None else trusted[..., 0]

    @property
    def llr(self) -> tuple[Float32[Array, "... coded_bit"], ...]:
        """Of the coded bits as they were sent, scrambled. They are differentiable."""
        return split_llr(self._evidence.llr(jnp.float32), self._blocks)

    @property
    def soft_buffer(self) -> tuple[Float32[Array, "... code_block n"], ...]:
        """To pass to `receive` with a retransmission."""
        each_ue = zip(self._blocks, self.llr, self._earlier, self._sent, strict=True)
        return tuple(sum_llrs(*own) for own in each_ue)

    @property
    def h(self) -> Complex64[Array, "... antenna layer 14 subcarrier"]:
        """The estimate that the slot was equalised with."""
        return _estimate(self._evidence.heard)

    @property
    def equalized(self) -> tuple[Equalized, ...]:
        """Each UE's data symbols and their variances, as from `extract_symbols`."""
        evidence = self._evidence
        return data_of_ues(evidence.equalized, evidence.heard.placed.source)

    @property
    def equalized_sinr_db(self) -> Float32[Array, "... ue"]:
        """The mean SINR of those symbols."""
        return _sinr_db(self._evidence.heard, self._evidence.equalized)

    def _shown(self) -> dict[str, Any]:
        names = (
            "bits",
            "crc_ok",
            "noise_var",
            "signal",
            "noise_trusted",
            "code_block_ok",
            "num_iterations",
        )
        return {name: getattr(self, name) for name in names}


class ReceivedSchedule(Struct):
    """The result of `receive_schedule`. UEs come in the order of the groups, and then padding.

    Attributes:
        crc_ok: As in `Decoded`. False for padding.
        valid: False for padding, and for a UE whose traced row breaks a rule.
        data, first_byte, size, code_block_ok, num_iterations, pool: As in `DecodedTable`.
        first_code_block: Where each UE's code blocks start in `code_block_ok` and `num_iterations`.
        first_coded_bit: Likewise in `llr`.
        noise_var: Each group's. NaN if it is not valid, and 0 for padding, as in `signal`.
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

    def unpack(self) -> list[np.ndarray]:
        """On the host: a uint8 array of bits for each UE, up to the padding."""
        return unpack_rows(self.data, self.first_byte, self.size, self.valid)

    @property
    def noise_var(self) -> Float32[Array, "... group"]:
        return self._evidence.heard.noise_var

    @property
    def signal(self) -> Signal:
        return self._evidence.heard.signal

    @property
    def noise_trusted(self) -> Bool[Array, "... group"] | None:
        return self._evidence.heard.noise_trusted

    @property
    def llr(self) -> Float32[Array, "... coded_bit"]:
        """Those of all UEs end to end, scrambled, and then zeros. They are differentiable."""
        return self._evidence.llr(jnp.float32)

    @property
    def h(self) -> Complex64[Array, "... cell antenna layer 14 subcarrier"]:
        """The estimate that each group was equalised with, on its own PRBs and symbols."""
        return _estimate(self._evidence.heard)

    @property
    def equalized(self) -> Equalized:
        """`[..., cell, layer, 14, subcarrier]`, after any inverse DFT; zero without data."""
        return _data_on_carriers(self._evidence.heard, self._evidence.equalized)

    @property
    def equalized_sinr_db(self) -> Float32[Array, "... ue"]:
        """The mean SINR of each UE's symbols."""
        return _sinr_db(self._evidence.heard, self._evidence.equalized)

    def _shown(self) -> dict[str, Any]:
        names = "crc_ok", "valid", "data", "size", "noise_var", "signal", "noise_trusted", "pool"
        return {name: getattr(self, name) for name in names}


@jax.jit
def _estimate(heard: Heard) -> Array:
    @jax.numpy_rank_promotion("allow")
    def of_one(slot: Slot, heard: Heard) -> Array:
        h = heard.channel.on(whole(slot))
        return h if slot.group else on_carriers(slot, h)

    return for_each_slot(of_one, heard)


@jax.jit
def _data_on_carriers(heard: Heard, equalized: Equalized) -> Equalized:
    @jax.numpy_rank_promotion("allow")
    def of_one(slot: Slot, _: Heard, data: Equalized) -> Equalized:
        part = whole(slot)
        is_data = part.has_data & part.spread(slot.layers.in_use)[:, None]
        return jax.tree.map(lambda x: on_carriers(slot, jnp.where(is_data, x, 0)), data)

    return for_each_slot(of_one, heard, equalized)


@jax.jit
def _sinr_db(heard: Heard, equalized: Equalized) -> Array:
    return for_each_slot(lambda slot, _, x: _mean_sinr_db(slot, x.noise_var), heard, equalized)


@stage
def _mean_sinr_db(slot: Slot, noise_var: Float32[Array, "layer 14 subcarrier"]) -> Array:
    def add_up(part: Part) -> tuple[Array, Array]:
        counted = part.has_data & part.spread(slot.layers.in_use)[:, None]
        sinr = jnp.where(counted, 1 / jnp.where(counted, part.cut(noise_var), 1), 0)
        return part.total(sinr.sum(axis=1)), part.total(counted.sum(axis=1, dtype=jnp.float32))

    total, count = map(slot.sum_over_ue, sum_parts(slot, add_up))
    return slot.of_ues(10 * jnp.log10(total / count))
