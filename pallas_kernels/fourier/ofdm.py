"""OFDM demodulation in one pass over memory: skip the prefix, transform, keep the subcarriers."""

import cmath
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.fourier.passes import Pass, Plan
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.fourier.sizes import PRIMES
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import Shape, batchable


class Symbols(NamedTuple):
    fft_size: int
    num_subcarriers: int
    window_advance: int


def demodulate(symbols: Symbols, samples: Array, starts: Array, gains: Array) -> Array:
    """Return complex64 `[symbol, subcarrier]`.

    `samples` is complex64 `[n]`, or int16 or float16 `[n, 2]`. For each symbol, `starts` has the
    first sample after its prefix, and `gains` a complex factor.
    """
    plan, num_symbols = Plan.of(symbols.fft_size), len(starts)

    def start(batch: Shape, *operands: Array) -> Array:
        return launch.run(
            functools.partial(_demodulate_symbols, plan, symbols),
            operands,
            [jax.ShapeDtypeStruct((num_symbols, symbols.num_subcarriers), jnp.complex64)],
            batch=batch,
            num_blocks=ceil_div(num_symbols, plan.team.per_block),
            shared=[plan.staging(jnp.complex64)],
            name="ofdm_demodulate",
        )[0]

    return batchable(start)(samples, starts, gains, _twiddle_table(plan))


def _twiddle_table(plan: Plan) -> np.ndarray:
    """A pass's `[radix − 1, span]` factors begin at `span − 1`."""
    turns = [
        np.outer(np.arange(1, this.radix), np.arange(this.span)) / (this.radix * this.span)
        for this in plan.passes
    ]
    return np.exp(-2j * np.pi * np.concatenate(turns, axis=None)).astype(np.complex64)


def _demodulate_symbols(plan: Plan, symbols: Symbols, block: Array, *refs: Any) -> None:
    samples, starts, gains, table, grid, staging = refs
    num_symbols, num_subcarriers = grid.shape
    symbol, exists = plan.team.transform(block, num_symbols)
    passes = plan.passes
    first, last = passes[0], passes[-1]

    time = first.series(first.group(), first.num_groups)
    if symbols.window_advance:
        # Taking the symbol's end from its prefix leaves no phase ramp to undo.
        time = jnp.where(time < plan.size - symbols.window_advance, time, time - plan.size)
    x = lanes.load_complex(samples, lanes.gather(starts, symbol) + time)
    x = x.map(lambda part: part.astype(jnp.float32))

    for index, this in enumerate(passes):
        if index:
            x = plan.hand_over(staging, x, passes[index - 1], this)
        inputs = list(map(Complex, lanes.unstack(x.re), lanes.unstack(x.im)))
        if index:
            inputs[1:] = map(Complex.__mul__, inputs[1:], _twiddles(table, this))
        outputs = _dft(inputs)
        x = outputs[0].map(lambda *parts: lanes.stack(parts), *outputs[1:])

    subcarrier = last.series(last.first_output() + num_subcarriers // 2, last.span)
    subcarrier = jnp.where(subcarrier < plan.size, subcarrier, subcarrier - plan.size)
    wanted = exists & (subcarrier < num_subcarriers)
    if (active := last.is_active()) is not None:
        wanted &= active
    x *= lanes.load_complex(gains, symbol)
    lanes.store_complex(grid, symbol * num_subcarriers + subcarrier, [x], wanted)


def _twiddles(table: Any, this: Pass) -> list[Complex]:
    rows = lanes.iota((this.radix - 1, this.num_rounds))
    factors = lanes.load_complex(table, this.span - 1 + this.frequency() + this.span * rows)
    return list(map(Complex, lanes.unstack(factors.re), lanes.unstack(factors.im)))


def _dft(inputs: Sequence[Complex]) -> list[Complex]:
    """The DFT of a lane's own values, unrolled by decimation in time."""
    size = len(inputs)
    if size == 1:
        return list(inputs)
    radix = next(prime for prime in PRIMES if size % prime == 0)
    parts = [_dft(inputs[offset::radix]) for offset in range(radix)]
    columns = []
    for k, column in enumerate(zip(*parts, strict=True)):
        turned = [_turn(value, r * k, size) for r, value in enumerate(column)]
        if radix == 2:
            columns.append([turned[0] + turned[1], turned[0] - turned[1]])
        else:
            terms = [[_turn(v, r * m, radix) for r, v in enumerate(turned)] for m in range(radix)]
            columns.append([sum(row[1:], row[0]) for row in terms])
    return [column[m] for m in range(radix) for column in columns]


def _turn(value: Complex, steps: int, size: int) -> Complex:
    """Multiply by exp(−2πj·steps/size)."""
    if steps % size == 0:
        return value
    if 4 * steps == size:
        return Complex(value.im, -value.re)
    factor = cmath.exp(-2j * math.pi * steps / size)
    return value * Complex(factor.real, factor.imag)
