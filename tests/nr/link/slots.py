"""Random slots of several cells, as each group sends them by itself."""

import jax
import numpy as np

from jaxphy import nr
from tests.reference import noise

DFT_SIZES = {2**a * 3**b * 5**c for a in range(9) for b in range(6) for c in range(4)}
SPANS = {(0, 14): [(2, 11), (3,), (2, 9)], (0, 7): [(0, 4), (2,)], (7, 7): [(7,), (7, 11)]}


def random_pusch(rng, start_prb, num_prb, span, max_layers):
    precoded = bool(num_prb in DFT_SIZES and rng.random() < 0.3)
    num_cdm_groups = 2 if precoded or rng.random() < 0.7 else 1
    symbols = SPANS[span][rng.integers(len(SPANS[span]))]
    ports = rng.permutation(2 * num_cdm_groups)[: rng.integers(1, max_layers + 1)]
    cuts = [i for i in range(1, len(ports)) if precoded or rng.random() < 0.5]
    layers = np.diff([0, *cuts, len(ports)])
    group = nr.UeGroup(
        nr.Dmrs(symbols, 1, 1, num_cdm_groups, precoded),
        num_prb,
        start_symbol=span[0],
        num_symbols=span[1],
        layers_per_ue=layers,
        prg_size=rng.choice([2, 4]) if rng.random() < 0.3 else None,
        ports=ports,
        start_prb=start_prb,
        slot_number=rng.integers(20),
        n_id=rng.integers(1008),
    )
    return nr.Pusch(
        group,
        rng.integers(24, size=len(layers)),
        mcs_table=["qam64", "qam256", "qam64LowSE"][rng.integers(3)],
        rnti=rng.integers(65536, size=len(layers)),
        n_id=rng.integers(1024),
    )


def random_slot(rng, num_cells, num_prb, per_cell, max_layers):
    """Groups in no order, with gaps and mini-slots, and their cells."""
    placed = []
    for cell in range(num_cells):
        edges = [0, *np.sort(rng.choice(np.arange(1, num_prb), per_cell - 1, False)), num_prb]
        for start, room in zip(edges, np.diff(edges), strict=False):
            for span in [(0, 7), (7, 7)] if rng.random() < 0.3 else [(0, 14)]:
                size = rng.integers(1, room + 1) if rng.random() < 0.3 else room
                placed.append((random_pusch(rng, start, size, span, max_layers), cell))
    order = rng.permutation(len(placed))
    return [placed[i][0] for i in order], [placed[i][1] for i in order]


def random_blocks(rng, puschs):
    return [rng.integers(2, size=block.size, dtype=np.uint8) for x in puschs for block in x.blocks]


def place(group):
    """The index of a group's elements among `[..., 14, subcarrier]`."""
    first = 12 * int(group.start_prb)
    symbols = slice(group.start_symbol, group.start_symbol + group.num_symbols)
    return ..., symbols, slice(first, first + 12 * group.num_prb)


def through_channel(sent, num_antennas, snr_db, seed=0):
    """Each cell's layers are nearly orthogonal, and have two paths and a small offset."""
    num_cells, num_layers, _, width = np.shape(sent)
    rng = np.random.default_rng(seed)
    gains = np.fft.fft(np.eye(num_antennas))[:, :num_layers, None, None]
    gains = gains + 0.2 * noise((num_cells, num_antennas, num_layers, 1, 1), seed)
    echo = 0.3 * noise(gains.shape, seed + 1) * np.exp(-0.03j * np.arange(width))
    turns = rng.uniform(-0.003, 0.003, (num_cells, 1, 1, 1, 1)) * np.arange(14)[:, None]
    h = ((gains + echo) * np.exp(2j * np.pi * turns)).astype(np.complex64)
    clean = np.sum(h * jax.device_get(sent)[:, None], axis=2)
    return (clean + 10 ** (-snr_db / 20) * noise(clean.shape, seed + 2)).astype(np.complex64), h
