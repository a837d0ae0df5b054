"""The int16 FFT in XLA, which defines it."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int16

from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.fourier import arithmetic
from pallas_kernels.shared.fourier.arithmetic import Rules


def transform(rules: Rules, samples: Int16[Array, "row n 2"]) -> list[Array]:
    """Return the spectra, and each row's exponent and overflow count."""
    spectra, (_, shifts, overflows) = _run(rules, samples)
    return [spectra, shifts.sum(axis=0, dtype=jnp.int32), overflows.sum(axis=0, dtype=jnp.int32)]


def trace(rules: Rules, samples: Int16[Array, "row n 2"]) -> list[Array]:
    """Return `[row, stage, ...]`: the values as an in-place FFT stores them, shifts and counts."""
    _, (values, shifts, overflows) = _run(rules, samples)
    num_rows, size, _ = samples.shape
    in_place = [
        stage.reshape(num_rows, 2 << t, size // (2 << t), 2).swapaxes(1, 2).reshape(samples.shape)
        for t, stage in enumerate(values)
    ]
    return [jnp.stack(in_place, axis=1), shifts.T, overflows.T]


def _run(rules: Rules, samples: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    """Every stage pairs neighbours and writes two halves, so one compiled stage serves all."""
    num_rows, size, _ = samples.shape
    num_stages = size.bit_length() - 1
    table, pairs = jnp.asarray(arithmetic.twiddles(size)), jnp.arange(size // 2, dtype=jnp.int32)

    def split(values: Array) -> Complex:
        parts = Complex(*jnp.unstack(values.astype(jnp.int32), axis=-1))
        return parts.swapped() if rules.inverse else parts

    def stage(values: Array, step: Any) -> tuple[Array, Any]:
        num_spectra, shift = step
        if shift is None:
            largest = arithmetic.magnitude(values.astype(jnp.int32)).max(axis=(1, 2))
            shift = arithmetic.block_shift(largest)
        shift = jnp.broadcast_to(shift, (num_rows,))
        twiddles = Complex(*jnp.unstack(table[None, pairs & -num_spectra], axis=-1))
        a, b = map(split, jnp.unstack(values.reshape(num_rows, size // 2, 2, 2), axis=2))
        upper, lower = arithmetic.butterfly(a, b, twiddles)
        joined = upper.map(lambda *halves: jnp.concatenate(halves, axis=1), lower)
        dropped = arithmetic.GUARD_BITS + shift[:, None]
        rounded = joined.map(lambda part: arithmetic.shift_right(part, dropped, rules.rounding))
        x, changed = arithmetic.confine(rounded, rules.overflow)
        x = x.swapped() if rules.inverse else x
        values = jnp.stack([x.re, x.im], axis=-1).astype(jnp.int16)
        return values, (values, shift, changed.sum(axis=1, dtype=jnp.int32))

    num_spectra = size >> np.arange(1, num_stages + 1, dtype=np.int32)
    shifts = None if rules.shifts is None else np.array(rules.shifts, np.int32)
    bit_reversed = np.arange(size, dtype=np.int32).reshape((2,) * num_stages).T.ravel()
    return lax.scan(stage, samples[:, bit_reversed], (num_spectra, shifts))
