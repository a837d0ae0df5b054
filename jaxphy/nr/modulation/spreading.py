"""Transform precoding: a unitary DFT over each OFDM symbol's data (TS 38.211 §6.3.1.4)."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from jaxphy.nr.grid.numerology import MAX_PRB, SUBCARRIERS_PER_PRB
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, by_prb, count, fold_parts, map_parts, stage, sum_parts
from pallas_kernels.shared.sizes import ceil_div

Symbols = Complex64[Array, "layer 14 subcarrier"]


@stage
def spread(slot: Slot, symbols: Symbols) -> Symbols:
    """Groups without transform precoding stay as they are."""
    return _transform(slot, symbols, sign=-1) if slot.may_precode else symbols


@stage
def despread(
    slot: Slot, symbols: Symbols, noise_var: Float32[Array, "layer 14 subcarrier"]
) -> tuple[Symbols, Array]:
    """The unbiased MMSE estimate of the symbols before the DFT, and its variance.

    Each subcarrier is weighted by its SINR first, so that a faded one does not swamp the others.
    """
    if not slot.may_precode:
        return symbols, noise_var
    precoded = _precoded(slot)

    def add_up(part: Part) -> tuple[Array, Array]:
        own = part.cut(noise_var)
        return part.total(1 / (1 + own)), part.total(own / (1 + own))

    weight, weighted = sum_parts(slot, add_up, precoded)
    weight = jnp.where(slot.rows.transform_precoding[:, None, None] == 1, weight, 1)
    gain = SUBCARRIERS_PER_PRB * slot.rows.num_prb[:, None, None] / weight

    def weigh(part: Part, both: tuple[Array, Array]) -> tuple[Array, Array]:
        own = part.cut(both[0]) * (part.spread(gain) / (1 + part.cut(both[1])))
        return part.paste(both[0], own), part.paste(both[1], part.spread(weighted / weight))

    symbols, noise_var = fold_parts(slot, weigh, (symbols, noise_var), precoded)
    return _transform(slot, symbols, sign=1), noise_var


def _precoded(slot: Slot) -> Array | None:
    return None if slot.group else slot.rows.transform_precoding == 1


def _transform(slot: Slot, values: Symbols, sign: int) -> Symbols:
    """A traced size of 12·n takes two steps: n DFTs of 12 points, and then 12 of n points."""
    if slot.group:
        return (jnp.fft.ifft if sign > 0 else jnp.fft.fft)(values, norm="ortho")
    point = np.arange(SUBCARRIERS_PER_PRB)
    short = np.exp(2j * np.pi * sign * np.outer(point, point) / len(point)).astype(np.complex64)

    def across_twelfths(part: Part) -> Array:
        size, prb = jnp.maximum(part.of_prbs(slot.rows.num_prb), 1)[:, None], part.offset[:, None]
        first = SUBCARRIERS_PER_PRB * part.of_prbs(slot.place)[:, None] + prb
        own = jnp.take(values, first + size * count(len(point)), axis=-1, mode="clip")
        length = (len(point) * size).astype(jnp.float32)
        twiddles = phasor(sign * prb * count(len(point)) / length) / jnp.sqrt(length)
        return (jnp.matmul(own, short, precision="highest") * twiddles).reshape(*own.shape[:2], -1)

    halfway = map_parts(slot, across_twelfths, _precoded(slot))

    def across_prbs(part: Part, done: Array) -> Array:
        return part.paste(done, _across_prbs(part, halfway, sign))

    return fold_parts(slot, across_prbs, values, _precoded(slot))


def _across_prbs(part: Part, halfway: Symbols, sign: int) -> Symbols:
    """A product with a matrix that has each group's DFT on its diagonal, in blocks of rows."""
    reach = min(MAX_PRB, part.slot.placed.num_grid_prb) - 1
    block = min(len(part.group), reach + 1)
    around = part.widened(reach, reach + -len(part.group) % block)
    firsts = block * np.arange(ceil_div(len(part.group), block), dtype=np.int32)[:, None]
    sources, targets = (
        firsts + np.arange(*x, dtype=np.int32)
        for x in [(block + 2 * reach,), (reach, reach + block)]
    )

    owner, prb = around.owners, around.offset
    size = jnp.maximum(around.of_prbs(part.slot.rows.num_prb), 1)[targets][..., None]
    turns = prb[targets][..., None] * prb[sources][:, None] % size / size
    matrix = jnp.where(
        owner[targets][..., None] == owner[sources][:, None],
        phasor(sign * turns.astype(jnp.float32)),
        0,
    )
    # One group's NaN must not reach another through a zero. Its own is put back after.
    windows = by_prb(around.cut(halfway))[:, :, sources]
    done = jnp.einsum(
        "bkm,ltbmj->ltbkj",
        matrix,
        jnp.where(jnp.isfinite(windows), windows, 0),
        precision="highest",
    )
    own = part.cut(halfway)
    return jnp.where(
        jnp.isfinite(own), done.reshape(*done.shape[:2], -1)[..., : own.shape[-1]], own
    )
