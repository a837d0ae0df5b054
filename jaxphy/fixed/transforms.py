"""The public calls of the bit-exact int16 FFT."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Int16, Int32

from jaxphy._core import checks
from jaxphy._core.batching import share_batch
from jaxphy._core.dispatch import Implementation, check_implementation, dispatch
from jaxphy._core.struct import Struct
from jaxphy.fixed import operands, radix2
from jaxphy.fixed.operands import Overflow, Rounding
from pallas_kernels.shared.fourier import arithmetic, sizes
from pallas_kernels.shared.fourier.arithmetic import Rules
from pallas_kernels.shared.sizes import is_power_of_two

Shifts = Literal["block", "full", "alternate"] | Sequence[int]
_MAX_SIZE = 65536


class Spectrum(Struct):
    """A fixed-point transform. `values · 2**exponent` approximates the unnormalised sum.

    Attributes:
        values: Integers in the shape of the input.
        exponent: The sum of the shifts, for each transform.
        overflows: How many real or imaginary parts saturated or wrapped, for each transform.
    """

    values: Array
    exponent: Int32[Array, "..."]
    overflows: Int32[Array, "..."]


class Stages(Struct):
    """What an in-place FFT holds after each stage. Leading axes count the transforms.

    Attributes:
        values: The memory after each stage. The last is the result.
        shifts: Each stage's shift.
        overflows: How many parts saturated or wrapped in each stage.
    """

    values: Int16[Array, "... stage n 2"]
    shifts: Int32[Array, "... stage"]
    overflows: Int32[Array, "... stage"]


def fft(
    x: ArrayLike,
    shifts: Shifts = "block",
    rounding: Rounding = "half_even",
    overflow: Overflow = "saturate",
    *,
    axis: int = -2,
    implementation: Implementation = "auto",
) -> Spectrum:
    """A radix-2 FFT of int16 samples, with the same bits on every device.

    It decimates in time, and rounds each part once a stage. It matches neither TI's FFTLIB nor
    CMSIS-DSP bit for bit.

    Args:
        x: int16 `[..., N, 2]`, real and imaginary parts last. N is a power of two, 2 to 65,536.
        shifts: How far each stage shifts right. "block" chooses by each transform's own values,
            and never overflows. "full" is all ones, and "alternate" is 1, 0, 1, 0 and so on. Or
            give 0, 1 or 2 for each of the log2(N) stages.
        rounding: "half_even", "half_up" or "floor".
        overflow: "saturate" or "wrap". Either is counted.
        axis: The axis of `x` to transform.
        implementation: "auto" takes the Pallas kernel on a GPU up to N = 4096, and XLA elsewhere.

    Examples:
        >>> result = fft([[1000, 0], [1000, 0], [1000, 0], [1000, 0]], shifts="full")
        >>> result.values.tolist(), int(result.exponent)
        ([[1000, 0], [0, 0], [0, 0], [0, 0]], 2)
    """
    check_implementation(implementation)
    return _transform(*_check(x, shifts, rounding, overflow, axis, False), implementation)


def ifft(
    x: ArrayLike,
    shifts: Shifts = "block",
    rounding: Rounding = "half_even",
    overflow: Overflow = "saturate",
    *,
    axis: int = -2,
    implementation: Implementation = "auto",
) -> Spectrum:
    """The inverse of `fft`: the same steps, with real and imaginary parts swapped at both ends.

    It does not divide by N. For that, take log2(N) off the exponent.
    """
    check_implementation(implementation)
    return _transform(*_check(x, shifts, rounding, overflow, axis, True), implementation)


def fft_stages(
    x: ArrayLike,
    shifts: Shifts = "block",
    rounding: Rounding = "half_even",
    overflow: Overflow = "saturate",
    *,
    axis: int = -2,
    inverse: bool = False,
) -> Stages:
    """Every stage of `fft`, or of `ifft`, for a hardware test bench.

    The input is put in bit-reversed order. Stage t then pairs the samples that are 2**t apart, in
    place. The other axes of `x` lead the result, whatever `axis` is.
    """
    return _trace(*_check(x, shifts, rounding, overflow, axis, checks.flag("inverse", inverse)))


def twiddles(size: int) -> Int32[Array, "half 2"]:
    """The FFT's table: 32768·exp(−2πj·k/size) for k below size/2, rounded. It needs 17 bits.

    Examples:
        >>> twiddles(8).tolist()
        [[32768, 0], [23170, -23170], [0, -32768], [-23170, -23170]]
    """
    size = checks.static_int("size", size, 2, _MAX_SIZE)
    if not is_power_of_two(size):
        raise ValueError(f"size must be a power of two, got {size}; for others see dft_matrix")
    return jnp.asarray(arithmetic.twiddles(size))


def _check(
    x: Any, shifts: Any, rounding: Any, overflow: Any, axis: Any, inverse: bool
) -> tuple[Array, Rules, int]:
    operands.check_modes(rounding, overflow)
    x = operands.typed("x", x, ["int16"])
    position = operands.transform_axis(x, axis)
    size = x.shape[position]
    if not (2 <= size <= _MAX_SIZE and is_power_of_two(size)):
        raise ValueError(
            f"the FFT's size must be a power of two in 2..{_MAX_SIZE}, but axis {axis} of shape "
            f"{x.shape} has {size}; fixed.dft takes any small size"
        )
    return x, Rules(_schedule(shifts, size), rounding, overflow, inverse), position


def _schedule(shifts: Any, size: int) -> tuple[int, ...] | None:
    num_stages = size.bit_length() - 1
    if isinstance(shifts, str):
        patterns = {"block": None, "full": (1,), "alternate": (1, 0)}
        checks.choice("shifts", shifts, patterns)
        pattern = patterns[shifts]
        return pattern and (pattern * num_stages)[:num_stages]
    schedule = checks.static_ints("shifts", shifts, 0, 2)
    if len(schedule) != num_stages:
        raise ValueError(
            f"shifts must have one entry for each of the {num_stages} stages of size {size}, "
            f"got {schedule}"
        )
    return schedule


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _transform(x: Array, rules: Rules, axis: int, implementation: Implementation) -> Spectrum:
    transform = functools.partial(
        dispatch,
        implementation,
        xla=functools.partial(radix2.transform, rules),
        kernel=functools.partial(_with_kernel, rules),
        obstacle=sizes.obstacle(x.shape[axis], x.size),
    )
    values, exponent, overflows = _in_rows(transform, x, axis)
    return Spectrum(jnp.moveaxis(values, -2, axis), exponent, overflows)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _trace(x: Array, rules: Rules, axis: int) -> Stages:
    return Stages(*_in_rows(functools.partial(radix2.trace, rules), x, axis))


def _in_rows(function: Callable[[Array], Any], x: Array, axis: int) -> list[Array]:
    """Call `function` on `[row, sample, 2]`, and give its results the batch's axes."""

    def on_device(x: Array) -> list[Array]:
        batch = x.shape[:-2]
        results = function(x.reshape(math.prod(batch), *x.shape[-2:]))
        return [result.reshape(batch + result.shape[1:]) for result in results]

    x = jnp.moveaxis(x, axis, -2)
    return share_batch(on_device, x=(x, x.shape[:-2]))


def _with_kernel(rules: Rules, rows: Array) -> list[Array]:
    # Mosaic GPU is slow to import, and absent where the kernels cannot run.
    from pallas_kernels.fourier import fixed_point

    return fixed_point.transform(rules, rows)
