"""Batches of UE groups, each with a schedule, a channel and a received grid of its own."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import timing
from benchmarks.checks import require
from benchmarks.multipath import simulate_slot
from jaxphy import nr

NOISE_VAR = 0.01
_COMPLEX_BYTES = 8
# At this noise a correct estimate is near −30 dB, and a wrong one near 0 dB.
_MAX_CHANNEL_ERROR_DB = -25.0
_MAX_KERNEL_ERROR_DB = -60.0


class Workload(NamedTuple):
    num_prb: int
    num_antennas: int
    num_layers: int
    dmrs: nr.Dmrs
    num_groups: int

    def describe(self) -> list[Any]:
        kind = "single" if self.dmrs.length == 1 else "double"
        pattern = f"{len(self.dmrs.positions)} {kind}"
        return [self.num_prb, self.num_antennas, self.num_layers, pattern, self.num_groups]

    @property
    def output_bytes(self) -> int:
        return self._bytes_per_symbol * self.num_layers * len(self.dmrs.positions)

    @property
    def streamed_bytes(self) -> int:
        """The least traffic: the DM-RS symbols read once, and the estimate written once."""
        return self._bytes_per_symbol * len(self.dmrs.symbols) + self.output_bytes

    @property
    def _bytes_per_symbol(self) -> int:
        return _COMPLEX_BYTES * self.num_groups * self.num_antennas * 12 * self.num_prb


TWO_SINGLE = nr.Dmrs(symbols=(2, 11))
ONE_DOUBLE = nr.Dmrs(symbols=(2, 3), length=2)


def make_inputs(workload: Workload) -> tuple[timing.Arguments, jax.Array]:
    """Return sets of `(rx_grid, groups, filters)`, and the true channel of the first."""
    rng, count = np.random.default_rng(0), workload.num_groups
    groups = nr.UeGroup(
        dmrs=workload.dmrs,
        num_prb=workload.num_prb,
        ports=rng.permuted(np.tile(np.arange(workload.num_layers), (count, 1)), axis=1),
        slot_number=rng.integers(0, 20, count),
        n_id=rng.integers(0, 65536, (count, 1)),
    )
    simulate = jax.vmap(lambda key, g: simulate_slot(key, g, workload.num_antennas, NOISE_VAR))
    filters = nr.design_filters()
    rx_grid, channel = simulate(jax.random.split(jax.random.key(0), count), groups)
    num_sets = timing.num_input_sets(workload.streamed_bytes)
    grids = [rx_grid, *(jnp.copy(rx_grid) for _ in range(num_sets - 1))]
    return [(grid, groups, filters) for grid in grids], channel


def estimator(delay: Any, implementation: Any) -> Any:
    """The public call over a batch of groups. The delay "auto" leaves the filters out."""
    if delay == "auto":
        default = functools.partial(nr.estimate_channel, implementation=implementation)
        return jax.jit(lambda rx_grid, groups, _: default(rx_grid, groups))
    estimate = functools.partial(nr.estimate_channel, delay=delay, implementation=implementation)
    return jax.jit(jax.vmap(estimate, in_axes=(0, 0, None)))


def check_against_channel(h: jax.Array, channel: jax.Array) -> None:
    _check("the true channel", h, channel[..., None, :], _MAX_CHANNEL_ERROR_DB)


def check_against_xla(h: jax.Array, expected: jax.Array) -> None:
    _check("the XLA version", h, expected, _MAX_KERNEL_ERROR_DB)


def _check(name: str, h: jax.Array, expected: jax.Array, limit_db: float) -> None:
    worst = float(_worst_error_db(h, expected))
    require(worst <= limit_db, f"{worst:.1f} dB from {name}, and the limit is {limit_db}")


@jax.jit
def _worst_error_db(h: jax.Array, expected: jax.Array) -> jax.Array:
    def power(x: jax.Array) -> jax.Array:
        return jnp.mean(abs(x.reshape(len(x), -1)) ** 2, axis=1)

    return 10 * jnp.log10(jnp.max(power(h - expected) / power(expected)))
