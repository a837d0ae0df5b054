"""The default estimator beside cuPHY's and the adaptive one, on seeded random links."""

import functools
from typing import Any

import jax
import numpy as np

from benchmarks import timing
from benchmarks.random_links import Condition, Layout, draw_condition, draw_layout, send
from benchmarks.tables import print_table
from jaxphy import nr

SEED = 20261231  # Nothing was tuned on it.
NUM_LAYOUTS = 16
_NUM_CONDITIONS, _NUM_ERROR_RATES = 12, 4
_SNR_RANGE, _NUM_HALVINGS = (-16.0, 48.0), 11
HEADER = [
    "Layout",
    "SNR for 10% errors: default less cuPHY's, most",
    "Where only the default gets there",
    "NMSE: adaptive less default, most",
    "Default's noise, worst",
    "Trusted variances, worst",
    "Trusted",
]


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
    behind, noise, variances, trusted = np.transpose(
        [errors(layout, c, 256, mcs) for c in conditions]
    )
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
        f"{variances.max():.1f}",
        f"{trusted.mean():.0%}",
    ]


def errors(layout: Layout, condition: Condition, num_slots: int, mcs: int = 0) -> list[float]:
    """In dB: how far the adaptive estimator is behind the default, the default's error in the
    noise, and the larger error of the adaptive one's trusted variances. Then the share of those."""
    rx_grid, truth = send(0, layout, condition, num_slots, mcs)
    default, noise_var, adaptive = _estimate(rx_grid, layout.group)
    lost, ours = (np.asarray(_power(h - truth)) for h in (default, adaptive.h))
    trusted, off = np.asarray(adaptive.variances_trusted), 0.0
    # A few slots say little about a mean.
    if trusted.sum() >= num_slots // 4:
        claimed = np.asarray(adaptive.error_var.mean(axis=(1, 2, 3, 4)))
        noise_off = _db(np.asarray(adaptive.noise_var)[trusted]) + condition.snr_db
        off = max(abs(_db(claimed[trusted]) - _db(ours[trusted])), abs(noise_off))
    return [_db(ours) - _db(lost), _db(noise_var) + condition.snr_db, off, trusted.mean()]


@jax.jit
def _estimate(rx_grid: jax.Array, group: nr.UeGroup) -> Any:
    state = nr.channel_state(rx_grid, group)
    return state.h, state.noise_var, nr.estimate_adaptive(rx_grid, group)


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
def _passed(rx_grid: jax.Array, pusch: nr.Pusch, estimator: str, spacing: float) -> jax.Array:
    return nr.receive(rx_grid, pusch, estimator, subcarrier_spacing=spacing).crc_ok


@jax.jit
def _power(errors: jax.Array) -> jax.Array:
    return (abs(errors) ** 2).mean(axis=(1, 2, 3, 4))


def _db(powers: Any) -> float:
    return 10 * np.log10(np.mean(np.asarray(powers)))
