"""The bit-exact int16 FFT. A lane takes four radix-2 stages in each pass."""

import functools
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.fourier.passes import Pass, Plan
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.fourier import arithmetic, sizes
from pallas_kernels.shared.fourier.arithmetic import INT16_MAX, Rules
from pallas_kernels.shared.sizes import WARPS_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

# Near this the floats are the integers, and their bits count up as integers do.
_ANCHOR = 1.5 * 2**23
_ANCHOR_BITS = int(np.float32(_ANCHOR).view(np.int32))


def transform(rules: Rules, samples: Array) -> list[Array]:
    """From int16 `[row, N, 2]`, return the spectra and each row's exponent and overflow count."""
    size = samples.shape[1]
    plan, num_stages = Plan.of(size), size.bit_length() - 1
    # Those of the stage that makes spectra of length 2h begin at row h.
    table = np.concatenate(
        [np.zeros((1, 2), np.int32), *(arithmetic.twiddles(2 << t) for t in range(num_stages))]
    )

    def start(batch: Shape, samples: Array) -> list[Array]:
        # Short transforms of several entries can share a block, as far as indices reach.
        apart = batch if samples.size > sizes.MAX_INDEX else ()
        rows = samples.shape[: len(batch) + 1]
        num_rows = math.prod(rows[len(apart) :])
        per_row = jax.ShapeDtypeStruct((num_rows,), jnp.int32)
        spectra, *tallies = launch.run(
            functools.partial(_transform_rows, plan, rules),
            [samples.reshape(*apart, num_rows, size, 2), table[(None,) * len(apart)]],
            [jax.ShapeDtypeStruct((num_rows, size, 2), jnp.int16), per_row, per_row],
            batch=apart,
            num_blocks=ceil_div(num_rows, plan.team.per_block),
            shared=[
                plan.staging(jnp.int16),
                jax.ShapeDtypeStruct((num_stages, WARPS_PER_BLOCK), jnp.int32),
            ],
            name="int16_fft",
        )
        return [spectra.reshape(samples.shape), *(tally.reshape(rows) for tally in tallies)]

    return batchable(start)(samples)


def _transform_rows(plan: Plan, rules: Rules, block: Array, *refs: Any) -> None:
    samples, table, spectra, exponents, counts, staging, scratch = refs
    team, passes = plan.team, plan.passes
    row, exists = team.transform(block, samples.shape[0])
    first, last = passes[0], passes[-1]
    sources = first.series(row * plan.size + first.group(), first.num_groups)
    x = lanes.load_complex(samples, sources)
    x = x.swapped() if rules.inverse else x

    exponent = overflows = lanes.spread(jnp.int32(0))
    for index, this in enumerate(passes):
        if index:
            x = plan.hand_over(staging, x, passes[index - 1], this)
        for step in range(this.radix.bit_length() - 1):
            stage = this.span.bit_length() - 1 + step
            shift: Any
            if rules.shifts is None:
                largest = team.reduce(jnp.maximum, _largest_magnitude(x), scratch, stage)
                shift = arithmetic.block_shift(largest)
            else:
                shift = rules.shifts[stage]
            x = _stage(x, _twiddles(table, this, 2**step), shift, rules.rounding)
            exponent += shift
            if rules.shifts is not None and shift < 2:  # Nothing else can overflow.
                x, overflows = _confine(x, overflows, rules.overflow)

    targets = last.series(row * plan.size + last.first_output(), last.span)
    lanes.store_complex(spectra, targets, [x.swapped() if rules.inverse else x], exists)
    if rules.shifts is not None:
        overflows = team.reduce(operator.add, overflows, scratch, 0)
    for ref, value in ((exponents, exponent), (counts, overflows)):
        lanes.scatter(ref, row, value, exists & (team.member() == 0))


def _twiddles(table: Any, this: Pass, length: int) -> Complex:
    """`[length, round]`, for the stage that finds spectra of `length` in a lane's registers."""
    if this.span == 1:
        known = arithmetic.twiddles(2 * length).T[..., None].repeat(this.num_rounds, axis=-1)
        return Complex(*map(lanes.constants, known))
    rows = this.frequency() + this.span * (length + lanes.iota((length, this.num_rounds)))
    return Complex(*lanes.gather_vector(table, 2 * rows, 2))


def _stage(x: Complex, twiddles: Complex, shift: Any, rounding: str) -> Complex:
    """Join each short spectrum in the first half of the registers with its twin in the second."""
    radix, num_rounds, _ = x.re.shape
    halves = (2, -1, len(twiddles.re), num_rounds)

    def half(which: int) -> Complex:
        return x.map(functools.partial(lanes.rearrange, lambda _, x: x.reshape(halves)[which]))

    def join(xp: Any, upper: Any, lower: Any) -> Any:
        return xp.stack([upper, lower], axis=1).reshape(radix, num_rounds)

    upper, lower = arithmetic.butterfly(half(0), half(1), twiddles)
    joined = upper.map(functools.partial(lanes.rearrange, join), lower)
    return joined.map(lambda part: _shift_right(part, arithmetic.GUARD_BITS + shift, rounding))


def _shift_right(value: Array, shift: Any, rounding: str) -> Array:
    """`arithmetic.shift_right` for magnitudes below 2**22, with ties to even in one step.

    The XLA version cannot share this: on a GPU, XLA miscompiles it when the result wraps to int16.
    """
    if rounding != "half_even":
        return arithmetic.shift_right(value, shift, rounding)
    scale = 2.0**-shift if isinstance(shift, int) else _as_float((127 - shift) << 23)
    rounded = _as_float(value + _ANCHOR_BITS) * scale + (_ANCHOR - _ANCHOR * scale)
    return lax.bitcast_convert_type(rounded, jnp.int32) - _ANCHOR_BITS


def _as_float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32)


def _confine(x: Complex, overflows: Array, overflow: str) -> tuple[Complex, Array]:
    """Overflows are rare, and finding that a warp has none costs less than counting them."""

    def confine_and_count(carry: tuple[Complex, Array]) -> tuple[Complex, Array]:
        confined, changed = arithmetic.confine(carry[0], overflow)
        return confined, sum(_registers(changed), carry[1])

    return lanes.if_any(_largest_magnitude(x) > INT16_MAX, confine_and_count, (x, overflows))


def _largest_magnitude(x: Complex) -> Array:
    parts = [*_registers(x.re), *_registers(x.im)]
    return jnp.maximum(functools.reduce(jnp.maximum, parts), ~functools.reduce(jnp.minimum, parts))


def _registers(value: Array) -> list[Array]:
    return lanes.unstack(lanes.rearrange(lambda _, x: x.ravel(), value))
