"""The default estimator beside cuPHY's and the adaptive one, on seeded random links."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import timing
from benchmarks.random_links import Condition, Layout, draw_condition, draw_layout, send
from benchmarks.tables import print_table
from jaxphy import nr

SEED = 20270105  # Nothing was tuned on it.
NUM_LAYOUTS = 16
_NUM_CONDITIONS, _NUM_ERROR_RATES = 12, 4
_SNR_RANGE, _NUM_HALVINGS = (-16.0, 48.0), 11
HEADER = [
    "Layout",
    "SNR for 10% errors: default less cuPHY's, most",
    "Where only the default gets there",
    "NMSE: adaptive less default, most",
    "Default's noise, worst",
    "Default's trusted noise and error, worst",
    "Adaptive's, worst",
]


class Claims(NamedTuple):
    """How far an estimator's trusted variances are off, in dB, and the shares that it trusts."""

    noise: float
    error: float
    noise_trusted: float
    error_trusted: float


class Errors(NamedTuple):
    behind: float  # dB by which the adaptive estimator's error exceeds the default's
    noise: float  # dB by which the default's noise is off, trusted or not
    default: Claims
    adaptive: Claims


class _Found(NamedTuple):
    """Arrays over the slots."""

    error: Any
    error_var: Any
    noise_var: Any
    noise_trusted: Any
    error_trusted: Any


def run() -> None:
    if not timing.on_gpu():
        print("Skipped: it needs a GPU.\n")
        return
    print(f"In dB, over {_NUM_CONDITIONS} conditions; {_NUM_ERROR_RATES} for error rates.\n")
    print_table(HEADER, map(row, range(NUM_LAYOUTS)))


def row(index: int) -> list[Any]:
    rng = np.random.default_rng([SEED, index])
    layout = draw_layout(rng)
    conditions = [draw_condition(rng, layout) for _ in range(_NUM_CONDITIONS)]
    mcs = int(rng.integers(2, 25))
    found = [errors(layout, condition, 256, mcs) for condition in conditions]
    behind, noise, *claims = map(np.array, zip(*found, strict=True))
    needs = [
        [_snr_needed(layout, condition, mcs, name) for name in ("auto", "mmse")]
        for condition in conditions[:_NUM_ERROR_RATES]
    ]
    gaps = [ours - theirs for ours, theirs in needs if np.isfinite(theirs)]
    return [
        f"{layout.describe()}, MCS {mcs}",
        f"{max(gaps):+.2f}" if gaps else "–",
        sum(np.isfinite(ours) and np.isinf(theirs) for ours, theirs in needs),
        f"{behind.max():+.1f}",
        f"{abs(noise).max():.1f}",
        *map(_worst, claims),
    ]


def _worst(claims: np.ndarray) -> str:
    (noise, error), shares = claims[:, :2].max(axis=0), claims[:, 2:].mean(axis=0)
    return f"{noise:.1f} in {shares[0]:.0%}, {error:.1f} in {shares[1]:.0%}"


def errors(layout: Layout, condition: Condition, num_slots: int, mcs: int = 0) -> Errors:
    rx_grid, truth = send(0, layout, condition, num_slots, mcs)
    default, adaptive = _estimate(rx_grid, layout.group, truth)
    true_noise = np.full(num_slots, 10 ** (-condition.snr_db / 10))

    def off(claimed: Any, true: Any, trusted: Any) -> float:
        # A few slots say little about a mean.
        trusted = np.asarray(trusted)
        if trusted.sum() < num_slots // 4:
            return 0.0
        return abs(_db(np.asarray(claimed)[trusted]) - _db(np.asarray(true)[trusted]))

    def judge(found: _Found) -> Claims:
        return Claims(
            off(found.noise_var, true_noise, found.noise_trusted),
            off(found.error_var, found.error, found.error_trusted),
            np.mean(found.noise_trusted),
            np.mean(found.error_trusted),
        )

    behind, noise = _db(adaptive.error) - _db(default.error), _db(default.noise_var / true_noise)
    return Errors(behind, noise, judge(default), judge(adaptive))


@jax.jit
def _estimate(rx_grid: jax.Array, group: nr.UeGroup, truth: jax.Array) -> tuple[_Found, _Found]:
    def found(result: Any, *trusted: Any) -> _Found:
        errors = abs(result.h - truth) ** 2, result.error_var
        error, error_var = (x.mean(axis=(1, 2, 3, 4)) for x in errors)
        return _Found(error, error_var, result.noise_var, *trusted)

    state, adaptive = nr.channel_state(rx_grid, group), nr.estimate_adaptive(rx_grid, group)
    return (
        found(state, state.noise_trusted, state.error_trusted),
        found(adaptive, adaptive.variances_trusted, adaptive.variances_trusted),
    )


def _snr_needed(layout: Layout, condition: Condition, mcs: int, estimator: str) -> float:
    """By bisection on the same 1,024 slots, for the mean of the UEs. Infinite for a floor."""
    low, high = _SNR_RANGE
    pusch = nr.Pusch(layout.group, mcs)
    for _ in range(_NUM_HALVINGS):
        middle = (low + high) / 2
        grids = (
            send(seed, layout, condition._replace(snr_db=middle), 256, mcs)[0] for seed in range(4)
        )
        passed = np.mean([_passed(grid, pusch, estimator, layout.spacing) for grid in grids])
        low, high = (low, middle) if passed >= 0.9 else (middle, high)
    return np.inf if high == _SNR_RANGE[1] else high


@functools.partial(jax.jit, static_argnums=(2, 3))
def _passed(rx_grid: jax.Array, pusch: nr.Pusch, estimator: Any, spacing: float) -> jax.Array:
    return nr.receive(rx_grid, pusch, estimator, subcarrier_spacing=spacing).crc_ok


def _db(powers: Any) -> float:
    return 10 * np.log10(np.mean(np.asarray(powers)))
