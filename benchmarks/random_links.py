"""Seeded random links: allocations, channels, offsets, powers and SNRs.

A layout sets shapes, and so compiles once. Each has many conditions, which do not.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxphy import nr

_PATTERNS = [(2,), (2, 11), (2, 11), (2, 7, 11), (2, 5, 8, 11), (2, 3, 10, 11)]
_UES = [(1,), (1,), (2,), (4,), (1, 1), (1, 1), (2, 1), (1, 1, 1, 1)]
_PREFIX = 144 / 2048  # of a symbol


class Layout(NamedTuple):
    group: nr.UeGroup
    num_antennas: int
    model: str
    spacing: float

    def describe(self) -> str:
        dmrs, layers = self.group.dmrs, self.group.layers_per_ue or (self.group.num_layers,)
        return (
            f"{self.group.num_prb} PRBs, {'+'.join(map(str, layers))} layers, {self.num_antennas} "
            f"antennas, type {dmrs.config_type} on {','.join(map(str, dmrs.symbols))}, "
            f"{self.model}, {self.spacing / 1e3:g} kHz"
        )


class Condition(NamedTuple):
    channel: nr.TdlChannel
    gains: np.ndarray  # of each layer
    snr_db: float


def draw_layout(rng: np.random.Generator) -> Layout:
    symbols, ues = (options[rng.integers(len(options))] for options in (_PATTERNS, _UES))
    config_type = 1 if rng.random() < 0.8 else 2
    dmrs = nr.Dmrs(symbols, 2 if 3 in symbols else 1, config_type)
    num_prb = int(rng.choice([1, 2, 3, 4, 5, 8, 13, 24, 52]))
    ports = rng.permutation(4)[: sum(ues)]
    group = nr.UeGroup(dmrs, num_prb, ports=ports, layers_per_ue=ues, n_id=rng.integers(1008))
    num_antennas = int(rng.choice([n for n in (1, 2, 4, 8) if n >= sum(ues)]))
    model = str(rng.choice(["TDL-A", "TDL-B", "TDL-C", "TDL-D"]))
    return Layout(group, num_antennas, model, float(rng.choice([15e3, 30e3, 60e3, 120e3])))


def draw_condition(rng: np.random.Generator, layout: Layout) -> Condition:
    """Each UE's paths end within a prefix of its timing, which lies within half a prefix."""
    group, spacing = layout.group, layout.spacing
    layers = group.layers_per_ue or (group.num_layers,)

    def some_ues(largest: float) -> np.ndarray:
        return rng.uniform(-largest, largest, len(layers)) * (rng.random(len(layers)) < 0.6)

    # What the DM-RS can follow, in subcarriers.
    reach = {1: 0.0, 2: 0.04}.get(len(group.dmrs.positions), 0.1)
    channel = nr.TdlChannel(
        layout.model,
        _PREFIX / spacing * 10 ** rng.uniform(-2.3, -1),
        doppler=spacing * 10 ** rng.uniform(-3.8, -1.9 if reach else -2.9),
        timing_offset=some_ues(_PREFIX / 2 / spacing),
        frequency_offset=some_ues(reach * spacing),
    )
    gains = np.repeat(10 ** (-abs(some_ues(15)) / 20), layers).astype(np.complex64)
    return Condition(channel, gains, rng.uniform(-5, 40))


@functools.partial(jax.jit, static_argnames=("num_antennas", "num_slots"))
def _send(key: Any, pusch: nr.Pusch, condition: Condition, spacing: Any, **sizes: int) -> Any:
    bit_keys, channel_keys, noise_keys = jax.random.split(key, (3, sizes["num_slots"]))
    h = nr.sample_channel(
        channel_keys,
        pusch.group,
        condition.channel,
        num_antennas=sizes["num_antennas"],
        subcarrier_spacing=spacing,
    )
    h *= jnp.expand_dims(condition.gains, (0, 1, 3, 4))
    sent = nr.transmit(nr.random_bits(bit_keys, pusch), pusch)
    return nr.apply_channel(noise_keys, sent, h, condition.snr_db), h


def send(seed: int, layout: Layout, condition: Condition, num_slots: int, mcs: int = 0) -> Any:
    """Return the received grids and the true channels."""
    sizes = {"num_antennas": layout.num_antennas, "num_slots": num_slots}
    pusch = nr.Pusch(layout.group, mcs)
    return _send(jax.random.key(seed), pusch, condition, layout.spacing, **sizes)
