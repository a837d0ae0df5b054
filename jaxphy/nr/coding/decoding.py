"""A table's transport blocks, from LLRs to packed bits and CRCs."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Float32, Int32, UInt32

from jaxphy._core import checks
from jaxphy._core.dispatch import Implementation, dispatch
from jaxphy.nr.coding import crc, ldpc_decoder, scrambling
from jaxphy.nr.coding.graphs import base_graphs
from jaxphy.nr.coding.layout import Layout
from jaxphy.nr.coding.packed import take
from jaxphy.nr.coding.words import Transmission, words_of
from pallas_kernels.shared.ldpc.code import Effort, Findings, soft_length
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import batchable

_MAX_ITERATIONS = 10_000


class SoftBuffers(NamedTuple):
    """A row's code blocks have their buffers end to end."""

    values: Float[Array, " entry"]
    starts: Int32[Array, " row"]  # negative for a row that has none
    # If not, what they held is not read. With None, XLA can drop buffers that go unused.
    combine: Bool[Array, " row"] | None

    @property
    def remember_passes(self) -> bool:
        """A pool's do, which are narrow. Those of `decode` are float32, and stay plain sums."""
        return self.values.dtype == jnp.bfloat16


class DecodedRows(NamedTuple):
    bits: UInt32[Array, " element"]
    crc_ok: Bool[Array, " row"]
    falsely_passed: Bool[Array, " row"]  # Every code block passed, and yet the whole failed.
    code_block_ok: Bool[Array, " code_block"]
    num_iterations: Int32[Array, " code_block"]
    soft_values: Float[Array, " entry"]


def as_llr(name: str, value: Any) -> Any:
    llr = checks.array(name, value, "iuf")
    if llr.dtype.kind == "u":
        raise ValueError(f"{name} must be signed, got {llr.dtype}; for bits, pass 1.0 - 2.0 * bits")
    with np.errstate(over="ignore"):
        return llr.astype(np.float32)


def check_effort(num_iterations: Any, early_stop: Any) -> Effort:
    return Effort(
        checks.static_int("num_iterations", num_iterations, 1, _MAX_ITERATIONS),
        checks.flag("early_stop", early_stop),
    )


@functools.partial(jax.jit, static_argnames=("effort", "implementation"))
def decode_rows(
    llr: Float32[Array, " coded_bit"],
    layout: Layout,
    sent: Transmission,
    valid: Bool[Array, " row"],
    soft: SoftBuffers,
    effort: Effort,
    implementation: Implementation,
) -> DecodedRows:
    """A row that is not `valid` is decoded as if nothing had been received."""
    # XLA would spend seconds on folding what follows from constants.
    layout, sent = lax.optimization_barrier((layout, sent))
    words = words_of(layout, sent.rv, valid, layout.order)
    start, index = (
        take(soft.starts, words.row),
        words.number - take(layout.starts.code_block, words.row),
    )
    own_start = start + index * soft_length(words.base_graph, words.lifting_size)
    words = words._replace(first_soft=jnp.where(start >= 0, own_start, -1))
    if soft.combine is not None:
        combines = take(soft.combine, words.row) & (start >= 0)
        words = words._replace(combines=combines.astype(jnp.int32))
    max_bytes = layout.capacities.max_bytes
    blank = Findings(
        jnp.zeros(ceil_div(max_bytes, 4), jnp.uint32),
        jnp.zeros(len(layout.rows), jnp.int32),
        jnp.zeros(len(valid), jnp.int32),
    )
    settings = crc.tables(max_bytes), effort, soft.remember_passes
    soft_values, (bits, outcomes, syndromes) = dispatch(
        implementation,
        layout,
        jnp.stack(words, axis=-1),
        lax.stop_gradient(llr),
        scrambling.flips(layout, sent.rnti, sent.n_id),
        lax.stop_gradient(soft.values),
        blank,
        xla=functools.partial(ldpc_decoder.decode, *settings, soft.combine is not None),
        kernel=functools.partial(_with_kernel, settings),
    )
    crc_ok, passed = valid & (syndromes == 0), outcomes & 1 == 1
    return DecodedRows(bits, crc_ok, syndromes > 0, passed, outcomes >> 1, soft_values)


def _with_kernel(settings: tuple[Any, ...], layout: Layout, *arrays: Any) -> Any:
    from pallas_kernels.ldpc import decoder

    run = functools.partial(decoder.decode, base_graphs(), *settings)
    return batchable(run)(layout.tiles, *arrays)
