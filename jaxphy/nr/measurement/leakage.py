"""Undo the leakage between subcarriers that a frequency offset causes.

An offset of ε subcarriers adds ε / (m + ε) of each element to the one m subcarriers below it. If
the FFT window opened early by a share a of the symbol, that is also turned by -a·m. A grid that was
made in the frequency domain turns with the offset but has no leakage, so the pilots decide.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.phasors import TINY, phasor
from jaxphy.nr.detection.linear import equalize_with_xla
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.measurement.residual import Residual, num_samples, unexplained
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, count, fold_parts, stage, sum_parts, widen
from jaxphy.nr.slot.pilots import pilot_grid
from jaxphy.nr.tracking.channel import Channel
from jaxphy.nr.tracking.moments import Reading

_ADVANCES = np.linspace(0, 144 / 2048, 48, dtype=np.float32)  # up to a cyclic prefix
_REACH_PRB = 12  # What leaks from further away is 25 dB below the rest.
_FITTED_PRB = 4  # The nearest neighbours suffice to find the advance.
_LEAST_DEVIATIONS = 3.0
_LEAST_SHARE = 0.15  # of the leakage to expect. An estimate takes up as much as half of it.
_NEGLIGIBLE = 0.02  # of the residual's power


def shows_leakage(slot: Slot, residual: Residual) -> Bool[Array, " group"]:
    """Whether the pilots' residual holds what their neighbours would leak."""
    power, _, found, energy = residual
    left = power.sum(axis=1)
    deviation = jnp.sqrt(energy) * jnp.sqrt(left / (2 * power.shape[1] * num_samples(slot)))
    clear = found > jnp.maximum(_LEAST_DEVIATIONS * deviation, _LEAST_SHARE * energy)
    return clear & (energy > _NEGLIGIBLE * left)


@stage
def undo_leakage(
    slot: Slot,
    rx_grid: Array,
    channel: Channel,
    reading: Reading,
    noise_var: Float32[Array, " group"],
    leaks: Bool[Array, " group"],
) -> Array:
    """Return the grid with each UE's gain and turn as they were, but without its leakage."""
    layers = slot.layers
    offsets = jnp.where(layers.in_use & leaks[:, None], reading.rotation / slot.symbol_period, 0)
    power = lax.stop_gradient(jnp.where(layers.in_use, reading.rsrp / layers.num_in_ue, 0))
    shares = power / jnp.maximum(power.sum(axis=1, keepdims=True), TINY)
    common = jnp.where(leaks, jnp.sum(shares * offsets, axis=1), 0)
    advance = _find_advance(slot, *lax.stop_gradient((rx_grid, channel, offsets)), leaks)

    def retune(part: Part, tuned: Array) -> Array:
        received = _around(part).read(rx_grid)
        leaked = _leak(part, received, -common, advance)
        return part.write(tuned, part.spread(jnp.sinc(common) ** 2) * (part.read(rx_grid) + leaked))

    tuned = fold_parts(slot, retune, rx_grid, leaks)
    if slot.limits.max_ues == 1:
        return tuned

    def cancel(part: Part, cleaned: Array) -> Array:
        """What the UEs leak beyond that is cancelled with a first guess of their symbols."""
        around = _around(part)
        h, has_data = channel.on(around), around.has_data
        noise = jnp.broadcast_to(around.spread(noise_var), has_data.shape)
        received = jnp.where(has_data, around.read(tuned), 0)
        symbols, variances = equalize_with_xla(False, received, h, noise, None)
        sent = jnp.where(has_data, symbols / (1 + variances), pilot_grid(around))
        each = zip(jnp.unstack(h * sent, axis=1), offsets.T, strict=True)
        leaked = sum(_leak(part, own, offset - common, advance) for own, offset in each)
        return part.write(cleaned, part.read(tuned) - leaked)

    return fold_parts(slot, cancel, tuned, leaks & (layers.num_in_ue[:, 0] < slot.rows.num_layers))


def _find_advance(
    slot: Slot, rx_grid: Array, channel: Channel, offsets: Array, leaks: Array
) -> Float32[Array, " group"]:
    """The advance whose leakage matches the residual best."""
    reach = min(_FITTED_PRB, slot.max_prb)
    margin = SUBCARRIERS_PER_PRB * reach
    distances = np.arange(-margin, margin + 1, dtype=np.int32)

    def correlate(part: Part) -> Array:
        around = part.widened(reach, reach)
        residual, expected = unexplained(around, rx_grid, channel)
        weighted = jnp.sum(around.spread(offsets)[:, None] * expected, axis=1)
        sources = margin + distances[:, None] + count(SUBCARRIERS_PER_PRB * len(part.group))
        products = residual[..., None, margin:-margin] * weighted[..., sources].conj()
        is_own = widen(around.owners)[sources] == widen(part.owners)
        return part.total(jnp.where(is_own, products.sum(axis=(0, 1)), 0))

    turns = np.exp(2j * np.pi * np.outer(distances, _ADVANCES))
    shapes = (turns / np.where(distances == 0, np.inf, distances)[:, None]).astype(np.complex64)
    match = jnp.matmul(sum_parts(slot, correlate, leaks), shapes, precision="highest").real
    return jnp.asarray(_ADVANCES)[jnp.argmax(match, axis=1)]


def _around(part: Part) -> Part:
    """Whole blocks that cover the part, and one more at either end."""
    block = _block_prb(part)
    return part.widened(block, block + -len(part.group) % block)


def _leak(
    part: Part, values: Complex64[Array, "... subcarrier"], offset: Array, advance: Array
) -> Array:
    """What `values`, which cover `_around(part)`, leak into each element of the part.

    It is a convolution in blocks. FFTs that XLA runs side by side can deadlock on a CPU.
    """
    around, width = _around(part), SUBCARRIERS_PER_PRB * _block_prb(part)
    owners = widen(around.owners)
    subcarrier = SUBCARRIERS_PER_PRB * widen(around.offset) + around.subcarrier
    turn = phasor(-around.spread(advance) * subcarrier.astype(jnp.float32))
    # One group's NaN must not reach another through a weight of zero.
    turned = jnp.where(jnp.isfinite(values) & widen(around.used), values, 0) * turn
    turned = lax.optimization_barrier(turned)  # Otherwise each of three windows turns it again.

    def inner(x: Array) -> Array:
        return x[..., width:-width].reshape(*x.shape[:-1], -1, width)

    def windows(x: Array) -> Array:
        blocks = x.reshape(*x.shape[:-1], -1, width)
        return jnp.concatenate([blocks[..., :-2, :], inner(x), blocks[..., 2:, :]], axis=-1)

    distance = np.subtract.outer(np.arange(-width, 2 * width), np.arange(width)).astype(np.float32)
    own, leaks = offset[:, None, None], distance[None] != 0
    if len(offset) > 1:  # The blocks of a lone group share one matrix.
        own = inner(around.spread(offset))[:, None]
        leaks &= windows(owners)[..., None] == inner(owners)[:, None]
    shares = jnp.where(leaks, own / jnp.where(leaks, distance + own, 1), 0)
    # For a real product, XLA would spend seconds on tuning a GPU kernel. TF32 errs 60 dB below
    # the leakage, and so far below what the reach leaves.
    leaked = jnp.einsum(
        "...bm,bmk->...bk", windows(turned), shares.astype(jnp.complex64), precision="high"
    )
    leaked = (leaked * inner(turn).conj()).reshape(*leaked.shape[:-2], -1)
    return leaked[..., : SUBCARRIERS_PER_PRB * len(part.group)]


def _block_prb(part: Part) -> int:
    return min(_REACH_PRB, part.slot.max_prb)
