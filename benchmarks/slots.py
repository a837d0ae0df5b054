"""Received slots for the receiver's benchmarks, in half precision, with the bits that were sent."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxphy import nr

DMRS, PORTS = nr.Dmrs((2, 11)), (0, 1, 2, 3)
_CONTROL = "ack_bits", "csi1_bits", "csi2_bits"
_CHANNEL = nr.TdlChannel("TDL-B100", doppler=100.0)


class Slots(NamedTuple):
    rx_grid: jax.Array
    described: nr.Pusch | nr.Schedule
    bits: list[np.ndarray]
    control: dict[str, Any]  # by the names of `transmit`, `[ue, bit]`


def equal_slots(
    num_slots: int, num_prb: int, mcs: int = 16, snr_db: float = 25.0, **features: Any
) -> Slots:
    """Each slot has its own number, identities, bits, channel and noise."""
    index = np.arange(num_slots)
    group = nr.UeGroup(DMRS, num_prb, ports=PORTS, slot_number=index % 20, n_id=index[:, None])
    pusch = nr.Pusch(group, mcs, rnti=1 + index[:, None], n_id=index[:, None], **features)
    bits = nr.random_bits(jax.random.split(jax.random.key(0), (3, num_slots))[0], pusch)
    control = _random_control(features.get("uci"), num_slots)
    sent = nr.transmit(bits, pusch, **control, num_prb=num_prb)
    return Slots(_through_air(sent, snr_db), pusch, list(np.asarray(bits[0])), control)


def random_columns(
    rng: np.random.Generator, num_cells: int, num_prb: int, groups_per_cell: int
) -> dict[str, np.ndarray]:
    """Each cell is cut at random places, and each group has a random MCS."""
    cuts = np.sort(
        rng.permuted(np.tile(np.arange(1, num_prb), (num_cells, 1)), axis=1)[
            :, : groups_per_cell - 1
        ]
    )
    edges = np.pad(cuts, [(0, 0), (1, 1)], constant_values=(0, num_prb))
    count = num_cells * groups_per_cell
    return {
        "cell": np.arange(count) // groups_per_cell,
        "start_prb": edges[:, :-1].ravel(),
        "num_prb": np.diff(edges).ravel(),
        "mcs": rng.integers(29, size=count),
        "rnti": rng.integers(1, 65520, size=count),
    }


def schedule_of(columns: dict[str, Any]) -> nr.Schedule:
    return nr.Schedule(**columns, ports=PORTS, dmrs_positions=DMRS.positions)


def scheduled_slots(
    columns: dict[str, Any],
    num_cells: int,
    num_prb: int,
    snr_db: float = 35.0,
    uci: nr.Uci | None = None,
) -> Slots:
    rng, schedule = np.random.default_rng(1), schedule_of(columns | (vars(uci) if uci else {}))
    bits = [rng.integers(2, size=block.size, dtype=np.uint8) for block in blocks_of(columns)]
    control = _random_control(uci, len(bits))
    lists: Any = {name: list(own) for name, own in control.items()}
    sent = nr.transmit_schedule(bits, schedule, num_prb, **lists, num_cells=num_cells)
    return Slots(_through_air(sent, snr_db), schedule, bits, control)


def blocks_of(columns: dict[str, np.ndarray]) -> list[nr.TransportBlock]:
    each = zip(columns["mcs"], columns["num_prb"], strict=True)
    return [
        nr.TransportBlock.from_mcs(mcs, size, num_layers=len(PORTS)) for mcs, size in each if size
    ]


def _random_control(uci: nr.Uci | None, num_ues: int) -> dict[str, Any]:
    rng, sizes = np.random.default_rng(2), {x: getattr(uci, f"num_{x}", 0) for x in _CONTROL}
    return {name: rng.integers(2, size=(num_ues, size)) for name, size in sizes.items() if size}


def _through_air(sent: jax.Array, snr_db: float) -> jax.Array:
    _, channel_keys, noise_keys = jax.random.split(jax.random.key(0), (3, len(sent)))
    h = nr.sample_channel(
        channel_keys, nr.UeGroup(DMRS, sent.shape[-1] // 12, ports=PORTS), _CHANNEL
    )
    rx_grid = nr.apply_channel(noise_keys, sent, h, snr_db)
    return _as_pairs(rx_grid)


def off_tune(work: Slots, offset: float) -> Slots:
    """With a frequency offset in Hz in the time samples, which makes the subcarriers leak."""
    carrier = nr.Carrier(30e3, num_prb=work.rx_grid.shape[-2] // 12)
    samples = nr.ofdm_modulate(
        jax.lax.complex(*jnp.unstack(work.rx_grid.astype(jnp.float32), axis=-1)), carrier
    )
    turns = offset / carrier.sample_rate * np.arange(samples.shape[-1])
    turned = samples * np.exp(2j * np.pi * turns).astype(np.complex64)
    return work._replace(rx_grid=_as_pairs(nr.ofdm_demodulate(turned, carrier)))


def _as_pairs(rx_grid: jax.Array) -> jax.Array:
    return jnp.stack([rx_grid.real, rx_grid.imag], axis=-1).astype(jnp.float16)
