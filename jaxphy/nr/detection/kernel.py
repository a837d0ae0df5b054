"""Detection, put in the terms of the fused Pallas kernel."""

import functools

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxphy.nr.detection.scene import Scene
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.kernel import describe_groups
from pallas_kernels.shared.transforms import batchable


def detect_with_kernel(
    slot: Slot,
    scene: Scene,
    codewords: Codewords,
    into: Array | None = None,
    *,
    zero_forcing: bool,
    exact: bool,
    dtype: DTypeLike,
) -> Array:
    """Groups with transform precoding are left out. Padding is cleared only in float32."""
    from pallas_kernels.receiver import detection as kernel
    from pallas_kernels.receiver.channel import Channel
    from pallas_kernels.receiver.tables import pack

    (h, weights, errors), placed, rows = scene.channel, slot.placed, slot.rows
    groups, ends = describe_groups(slot, len(h)), None
    num_blocks = kernel.num_tasks(slot.max_prb)
    if not slot.group:
        counts = jnp.where(rows.transform_precoding == 0, kernel.num_tasks(rows.num_prb), 0)
        ends, num_blocks = jnp.cumsum(counts, dtype=jnp.int32), num_blocks + len(counts)
        into = jnp.zeros(codewords.length, dtype) if dtype == jnp.float32 else None
    orders = tuple(order for order in codewords.orders if order > 1)  # π/2-BPSK is precoded.
    only_order = {"modulation_order": orders[0]} if len(orders) == 1 else {}
    maps = pack(codewords.maps, {})[1] if codewords.maps else None
    table, words = pack(
        kernel.Codeword(codewords.modulation_order, codewords.first_bit, codewords.step), only_order
    )

    noise: kernel.WhiteNoise | kernel.Rejection
    if scene.rejection:
        noise = kernel.Rejection(*scene.rejection)
    else:
        noise = kernel.WhiteNoise(scene.noise_var, errors.spread, errors.passed_on, errors.missed)
    width = SUBCARRIERS_PER_PRB * placed.num_grid_prb
    plan = kernel.Plan(groups.table, table, width, num_blocks, orders, zero_forcing, exact)
    inputs = kernel.Inputs(
        groups.rows, words, maps, ends, scene.rx_grid, Channel(h, weights), noise
    )
    return batchable(functools.partial(kernel.detect, plan, codewords.length, dtype))(inputs, into)
