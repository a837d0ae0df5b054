"""From a segment's LLRs to its payload: rate recovery, list decoding and the verdict."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32

from jaxphy._core.dispatch import Implementation, dispatch
from jaxphy.nr.control import polar_code
from jaxphy.nr.control.combining import add_copies, to_levels
from jaxphy.nr.control.list_decoder import Survivors, decode_lists
from jaxphy.nr.control.polar_code import Capacity, Code, Segments
from jaxphy.nr.control.presence import chernoff_limit
from jaxphy.nr.control.triangle import Triangle
from jaxphy.nr.control.words import array_module
from pallas_kernels.shared import polar
from pallas_kernels.shared.sizes import ceil_div

# Noise passes for one of a segment's codewords with odds of at most 2 to the minus this.
_SURPRISE = 12


def decode_segments(
    read: Callable[[Any, Any], Array],
    operands: Any,
    word: Any,
    segments: Segments,
    max_bits: int,
    implementation: Implementation,
) -> tuple[Int32[Array, "segment element"], Bool[Array, " segment"]]:
    """Each payload and its CRC, packed with the first bit on top, and whether to trust it."""
    xp = array_module(segments)
    code = Code.of(xp, segments)
    capacity = code.capacity(max_bits)
    bit = np.arange(capacity.length, dtype=np.int32)[None]
    # Punctured bits, and those beyond a short code, come before any turn.
    first_turn = xp.where(bit < code.length, code.first_turn(xp, bit), -1)
    levels = to_levels(_recover(read, operands, word, segments, code, first_turn))
    survivors = dispatch(
        implementation,
        jnp.where(first_turn >= code.num_coded_bits, polar.KNOWN_LEVEL, levels),
        jnp.asarray(_steps(xp, code, capacity)),
        jnp.asarray(_num_steps(xp, code)),
        xla=decode_lists,
        kernel=_with_kernel,
    )
    # A code with too few bits for those odds passes only if no level contradicts it.
    num_sent = xp.clip(segments.num_coded_bits, 1, code.length[:, 0]).astype(xp.float32)
    surprise = xp.minimum(segments.num_bits.astype(xp.float32) + _SURPRISE, num_sent - 0.5)
    limit = chernoff_limit(levels, surprise)
    is_present = survivors.discrepancy.astype(jnp.float32) < limit
    return survivors.message, survivors.crc_ok & is_present


def _with_kernel(levels: Array, steps: Array, num_steps: Array) -> Survivors:
    from pallas_kernels.polar import decoder

    return Survivors(*decoder.decode_lists(levels, steps, num_steps))


def _recover(
    read: Callable[[Any, Any], Array],
    operands: Any,
    word: Any,
    segments: Segments,
    code: Code,
    first_turn: Any,
) -> Array:
    """The LLRs of the codewords' bits."""
    triangle = Triangle.holding(array_module(code), code.num_coded_bits)
    columns = word[:, None], segments.first_coded_bit[:, None], code, triangle, first_turn

    def read_copies(segment: Any, copy: Any) -> tuple[Array, Any]:
        xp = array_module(segment)
        own = jax.tree.map(lambda x: xp.asarray(x)[segment], columns)
        word, start, code, triangle, first_turn = own
        turn = first_turn + copy * code.length
        exists = (first_turn >= 0) & (turn < code.num_coded_bits)
        return read(word, start + triangle.read_at(xp, xp.where(exists, turn, 0))), exists

    num_copies = ceil_div(code.num_coded_bits, code.length)[:, 0]
    return add_copies(read_copies, num_copies, first_turn.shape[1], operands)


def _num_steps(xp: Any, code: Code) -> Any:
    """A shortened code ends in frozen inputs. One more step, to the last, accounts for them."""
    num_dropped = code.length - code.num_coded_bits - code.num_punctured
    return (code.num_inputs + ((num_dropped > 0) & (code.num_bits > 0)).astype(xp.int32))[:, 0]


def _steps(xp: Any, code: Code, capacity: Capacity) -> Int32[Array, "segment step"]:
    """One for each input that is not frozen, and then some for the last input."""
    is_message, is_parity = polar_code.input_roles(xp, code, capacity.length)
    position = np.arange(capacity.length, dtype=np.int32)[None]
    place = xp.cumsum(is_message, axis=1, dtype=xp.int32) - 1
    steps = polar.pack_step(
        # A short code is the last part of a long one whose other bits are erased.
        position | capacity.length - code.length,
        xp.where(is_message, polar_code.crc_terms(xp, code, place), 0),
        position % polar_code.PARITY_PERIOD,
        is_parity.astype(xp.int32),
    )
    in_turn = xp.sort(xp.where(is_message | is_parity, position, capacity.length - 1), axis=1)
    return xp.take_along_axis(steps, in_turn[:, : capacity.num_inputs + 1], axis=1)
