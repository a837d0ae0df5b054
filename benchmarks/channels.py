"""Drawing a channel and applying it, on the grid and on samples."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import tables, timing
from jaxphy import nr

_CARRIER = nr.Carrier(30e3, num_prb=273)
_CHANNEL = nr.TdlChannel("TDL-C", 300e-9, doppler=100.0)
_SNR_DB = 20.0


def run() -> None:
    num_slots = 64 if timing.on_gpu() else 2
    print(f"{num_slots} slots of 273 PRBs, 4 layers and 4 antennas, through TDL-C with noise.\n")
    tables.print_table(["Calls", "Time, µs"], rows(num_slots, _CARRIER))


def rows(num_slots: int, carrier: nr.Carrier) -> list[tuple[str, str]]:
    group = nr.UeGroup(nr.Dmrs((2, 11)), carrier.num_prb, ports=range(4))
    keys, noise_keys = jax.random.split(jax.random.key(0), (2, num_slots))
    shape = num_slots, 4, 14, carrier.num_subcarriers
    sent = jax.random.normal(jax.random.key(1), shape, jnp.complex64)

    def draw(keys: jax.Array) -> jax.Array:
        return nr.sample_channel(keys, group, _CHANNEL)

    def on_grid(keys: jax.Array, sent: jax.Array) -> jax.Array:
        return nr.apply_channel(noise_keys, sent, draw(keys), _SNR_DB)

    def on_samples(keys: jax.Array, samples: jax.Array) -> jax.Array:
        return nr.propagate(keys, samples, carrier, _CHANNEL, snr_db=_SNR_DB)

    samples, h = nr.ofdm_modulate(sent, carrier), draw(keys)
    clean = (h * sent[:, None]).sum(axis=2)
    calls: dict[str, Any] = {
        "`sample_channel`": (jax.jit(draw), keys),
        "`apply_channel`": (jax.jit(nr.apply_channel), noise_keys, sent, h, np.float32(_SNR_DB)),
        "Both, under one `jit`": (jax.jit(on_grid), keys, sent),
        "`propagate`": (jax.jit(on_samples), keys, samples),
    }
    _, _, (both, *arguments), (in_time, *on_air) = calls.values()
    for received in (both(*arguments), nr.ofdm_demodulate(in_time(*on_air), carrier)):
        # In the time domain, TDL-C's last echoes add a little.
        if not 0.9 < float(jnp.var(received - clean)) * 10 ** (_SNR_DB / 10) < 1.3:
            raise RuntimeError("the received grid is not the channel's product plus the noise")
    return [
        (name, tables.microseconds(timing.seconds(function, [tuple(given)])))
        for name, (function, *given) in calls.items()
    ]
