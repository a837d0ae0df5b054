"""The fixed-point rules as written, in integers that cannot overflow."""

import math
from fractions import Fraction

import numpy as np

ROUND = {
    "half_even": round,
    "half_up": lambda x: math.floor(x + Fraction(1, 2)),
    "floor": math.floor,
}


def narrow(exact, dtype, rounding, overflow="saturate", minimum=None, maximum=None):
    """Round one Fraction into `dtype`. Also return whether it had to wrap or saturate."""
    limits, rounded = np.iinfo(dtype), ROUND[rounding](exact)
    if overflow == "wrap":
        result = (rounded - limits.min) % 2**limits.bits + limits.min
    else:
        low = limits.min if minimum is None else minimum
        result = min(max(rounded, low), limits.max if maximum is None else maximum)
    return result, result != rounded


def requantize(values, dtype, shift=0, scale=1, bias=0, rounding="half_even", **limits):
    def one(value, shift, scale, bias):
        exact = Fraction((int(value) + int(bias)) * int(scale), 2 ** int(shift))
        return narrow(exact, dtype, rounding, **limits)

    return np.vectorize(one, otypes=[np.int64, bool])(values, shift, scale, bias)


def fft_stages(x, shifts, rounding="half_even", overflow="saturate"):
    """Values, shifts and overflow counts of an in-place FFT of `[row, N, 2]`, stage by stage."""
    rows, size, _ = x.shape
    bits = size.bit_length() - 1
    x = x[:, [int(f"{n:0{bits}b}"[::-1], 2) for n in range(size)]].astype(np.int64)
    stages = []
    for t in range(bits):
        if shifts == "block":
            peak = np.where(x < 0, -x - 1, x).max(axis=(1, 2))
            shift = np.select([peak < 13568, peak < 27136], [0, 1], 2)
        else:
            named = {"full": [1] * bits, "alternate": [1, 0] * bits}
            shift = np.full(rows, named.get(shifts, shifts)[t])
        angle = np.pi * np.arange(2**t) / 2**t
        c, d = (np.rint(32768 * f(angle)).astype(np.int64) for f in (np.cos, lambda a: -np.sin(a)))
        a, b = np.moveaxis(x.reshape(rows, -1, 2, 2**t, 2), 2, 0)
        p = np.stack([b[..., 0] * c - b[..., 1] * d, b[..., 0] * d + b[..., 1] * c], axis=-1)
        exact = np.stack([a * 2**15 + p, a * 2**15 - p], axis=2).reshape(rows, size, 2)
        # float64 holds these quotients exactly.
        quotient = exact / 2.0 ** (15 + shift[:, None, None])
        rules = {"half_even": np.rint, "half_up": lambda q: np.floor(q + 0.5), "floor": np.floor}
        wide = rules[rounding](quotient).astype(np.int64)
        x = (wide + 32768) % 65536 - 32768 if overflow == "wrap" else wide.clip(-32768, 32767)
        stages.append((x, shift, (x != wide).sum(axis=(1, 2))))
    return [np.stack(part, axis=1) for part in zip(*stages, strict=True)]


def fft(x, *rules):
    values, shifts, overflows = fft_stages(x, *rules)
    return values[:, -1], shifts.sum(axis=1), overflows.sum(axis=1)


def signals(size, seed=0):
    """Rows from faint to clipping: Gaussian, uniform, corners, a tone, and the extremes."""
    rng = np.random.default_rng(seed)
    tone = 32767 * np.exp(2j * np.pi * 0.1234 * np.arange(size))
    rows = [
        *(rng.normal(0, sigma, (size, 2)) for sigma in (2, 300, 4100)),
        rng.integers(-32768, 32768, (size, 2)),
        rng.choice([-32768, 32767], (size, 2)),
        np.stack([tone.real, tone.imag], axis=-1),
        np.full((size, 2), -32768),
    ]
    return np.rint(rows).clip(-32768, 32767).astype(np.int16)


def as_complex(pairs):
    return np.asarray(pairs, float) @ [1, 1j]


def sqnr_db(result, exact):
    """Of each transform."""
    scaled = as_complex(result.values) * 2.0 ** np.asarray(result.exponent)[..., None]
    return 10 * np.log10((abs(exact) ** 2).sum(-1) / (abs(scaled - exact) ** 2).sum(-1))


def bfp_compress(block, width):
    values = [int(v) for v in block.ravel()]
    exponent = max(0, max(v if v >= 0 else -v - 1 for v in values).bit_length() + 1 - width)
    text = "".join(f"{(v >> exponent) % 2**width:0{width}b}" for v in values)
    return [exponent, *int(text, 2).to_bytes(3 * width)]
