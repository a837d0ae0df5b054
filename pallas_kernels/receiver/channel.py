"""A layer's channel on one symbol, from the estimate and the weights in time."""

from typing import Any, NamedTuple

from jax import Array

from pallas_kernels import lanes
from pallas_kernels.complex_rows import move, total
from pallas_kernels.receiver.tables import Group
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.resource_map import SYMBOLS_PER_SLOT


class Channel(NamedTuple):
    h: Any  # [antenna, layer, position, subcarrier]
    weights: Any  # [group, layer, 14, position]; None if `h` has every symbol

    def load(
        self, group: Group, antenna: Array, subcarrier: Array, symbol: Array | None
    ) -> Complex:
        """`[position, layer, antenna]` for antennas `[antenna]`, with zeros for what is not in use.

        Only a channel without weights needs the symbol, which is then its one position.
        """
        _, num_layers, num_times, width = self.h.shape
        shape = (1 if self.weights is None else num_times, num_layers, *antenna.shape[:-1])
        position, layer = lanes.iota(shape, 0), lanes.iota(shape, 1)
        in_use = (layer < group.num_layers) & (position < group.num_positions)
        time = symbol if self.weights is None else position
        row = (antenna * num_layers + layer) * num_times + time
        return lanes.load_complex(
            self.h, row * width + (group.first_subcarrier + subcarrier), in_use
        )

    def load_weights(self, row: Array, symbol: Array) -> Complex | None:
        """`[position, layer]`."""
        if self.weights is None:
            return None
        _, num_layers, _, num_positions = self.weights.shape
        position, layer = (lanes.iota((num_positions, num_layers), axis) for axis in (0, 1))
        element = (row * num_layers + layer) * SYMBOLS_PER_SLOT + symbol
        return lanes.load_complex(self.weights, element * num_positions + position)


def interpolate(h: Complex, weights: Complex | None) -> Complex:
    """`[layer, antenna]`."""
    return total(h if weights is None else h * for_each_antenna(weights, h))


def for_each_antenna(values: Complex, like: Complex) -> Complex:
    return move(lambda xp, x: xp.repeat(x[..., None], like.re.shape[-2], axis=-1), values)
