"""A layer's channel on one symbol, from the estimate and the weights in time."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.complex_rows import move, sum_products, total, unstack
from pallas_kernels.receiver.tables import Group
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.resource_map import SYMBOLS_PER_SLOT

Run = tuple[Any, int]  # the first, and how many


class Channel(NamedTuple):
    h: Any  # [antenna, layer, position, subcarrier]
    weights: Any  # [group, layer, 14, position]; None if `h` has every symbol

    def load(
        self, group: Group, layers: Run, antennas: Run, subcarrier: Array, symbol: Array | None
    ) -> Complex:
        """`[position, layer, antenna]`, with zeros for what is not in use.

        Only a channel without weights needs the symbol, which is then its one position.
        """
        (first, count), (num_antennas, num_layers, num_times, width) = antennas, self.h.shape
        position, layer, antenna = np.indices(
            (1 if self.weights is None else num_times, layers[1], count)
        )
        in_use = lanes.constants(position) < group.num_positions
        in_use &= layers[0] + lanes.constants(layer) < group.num_layers
        if num_antennas % count:
            in_use &= first + lanes.constants(antenna) < num_antennas
        row = (first * num_layers + layers[0]) * num_times + (symbol if self.weights is None else 0)
        rows = (antenna * num_layers + layer) * num_times + position
        index = lanes.Offsets(row * width + group.first_subcarrier + subcarrier, rows * width)
        return lanes.load_complex(self.h, index, in_use)

    def load_weights(self, row: Array, layers: Run, symbol: Array) -> Complex | None:
        """`[position, layer]`."""
        if self.weights is None:
            return None
        _, num_layers, _, num_positions = self.weights.shape
        position, layer = np.indices((num_positions, layers[1]))
        first = ((row * num_layers + layers[0]) * SYMBOLS_PER_SLOT + symbol) * num_positions
        return lanes.load_complex(
            self.weights, lanes.Offsets(first, layer * SYMBOLS_PER_SLOT * num_positions + position)
        )


def interpolate(h: Complex, weights: Complex | None) -> Complex:
    """`[layer, antenna]`."""
    if weights is None:
        return total(h)
    return sum_products(zip(unstack(h), unstack(for_each_antenna(weights, h)), strict=True))


def for_each_antenna(values: Complex, like: Complex) -> Complex:
    return move(lambda xp, x: xp.repeat(x[..., None], like.re.shape[-2], axis=-1), values)
