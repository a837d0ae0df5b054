"""Between each layer's modes in time and the pilots of the CDM groups that they add up to.

A lane takes one pilot of one antenna. `sent` is `[ue, symbol, layer, block, pilot]`, `timing` is
`[ue, layer, symbol, mode]`, and `groups[ue, layer]` gives each layer's CDM group.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import complex_rows, lanes, launch
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable


def despread(sent: Array, timing: Array, groups: Array, weights: Array, received: Array) -> Array:
    """From `[cdm_group, symbol, antenna, ...]` to `[ue, mode, layer, antenna, ...]`."""
    num_ues, num_layers, _, num_modes = timing.shape
    shape = num_ues, num_modes, num_layers, *received.shape[2:]

    def start(batch: Shape, *operands: Array) -> tuple[Array, ...]:
        return launch.run(
            _despread,
            operands,
            [jax.ShapeDtypeStruct(shape, jnp.complex64)],
            batch=batch,
            num_blocks=ceil_div(math.prod(shape[3:]), LANES_PER_BLOCK),
            name="despread_modes",
        )

    return batchable(start)(sent, timing, groups, weights, received)[0]


def _despread(
    block: Array, sent: Any, timing: Any, groups: Any, weights: Any, received: Any, modes: Any
) -> None:
    num_ues, num_modes, num_layers, *sizes = modes.shape
    size, symbols = math.prod(sizes), np.arange(sent.shape[1])
    place = LANES_PER_BLOCK * block + lanes.lane_index()
    inside, place = place < size, jnp.minimum(place, size - 1)
    _, of_line = launch.unravel(place, (-1, math.prod(sizes[1:])))
    weight = lanes.gather(weights, launch.unravel(of_line, (-1, sizes[-1]))[1])

    def seat(index: Array, _: None) -> None:
        group = jnp.minimum(lanes.gather(groups, lanes.spread(index)), received.shape[0] - 1)
        first = len(symbols) * size * jnp.maximum(group, 0) + place
        heard = lanes.load_complex(received, lanes.Offsets(first, size * symbols))
        pilots, factors = _of_seat(sent, timing, index, of_line)
        pairs = (complex_rows.unstack(x) for x in (factors.conj(), heard * pilots.conj() * weight))
        ue, layer = launch.unravel(index, (-1, num_layers))
        first = size * (num_modes * num_layers * ue + layer) + place
        places = lanes.Offsets(first, size * num_layers * np.arange(num_modes))
        sums = complex_rows.sum_products(zip(*pairs, strict=True))
        lanes.store_complex(modes, places, [sums], inside)

    lanes.loop(num_ues * num_layers, seat, None)


def send(
    sent: Array,
    timing: Array,
    groups: Array,
    rows: Array,
    places: Array,
    terms: Array,
) -> Array:
    """The adjoint of `despread`, but for its weights.

    Mode m of a layer is `terms[rows[ue, layer, antenna, m], places[cdm_group, block, pilot]]`.
    """
    shape = len(places), sent.shape[1], rows.shape[2], *sent.shape[3:]

    def start(batch: Shape, *operands: Array) -> tuple[Array, ...]:
        return launch.run(
            _send,
            operands,
            [jax.ShapeDtypeStruct(shape, jnp.complex64)],
            batch=batch,
            num_blocks=shape[0] * ceil_div(math.prod(shape[2:]), LANES_PER_BLOCK),
            name="send_modes",
        )

    return batchable(start)(sent, timing, groups, rows, places, terms)[0]


def _send(block: Array, sent: Any, timing: Any, groups: Any, *refs: Any) -> None:
    rows, places, terms, received = refs
    num_ues, num_layers, num_antennas, num_modes = rows.shape
    num_groups, num_symbols, _, num_blocks, num_pilots = received.shape
    length = num_blocks * num_pilots
    size = num_antennas * length
    piece, group = launch.unravel(block, (-1, num_groups))
    place = LANES_PER_BLOCK * piece + lanes.lane_index()
    antenna, of_line = launch.unravel(jnp.minimum(place, size - 1), (-1, length))
    column = lanes.gather(places.at[group], of_line)

    def add(index: Array, total: Complex) -> Complex:
        first = num_modes * (num_antennas * index + antenna)
        row = lanes.gather(rows, lanes.Offsets(first, np.arange(num_modes)))
        modes = lanes.load_complex(terms, terms.shape[-1] * row + column)
        pilots, factors = _of_seat(sent, timing, index, of_line)
        factors = complex_rows.move(lambda _, x: x.T, factors)
        pairs = zip(*map(complex_rows.unstack, (factors, modes)), strict=True)
        return total.plus_product(pilots, complex_rows.sum_products(pairs))

    def seat(index: Array, total: Complex) -> Complex:
        is_member = lanes.gather(groups, lanes.spread(index)) == group
        return lanes.if_any(is_member, functools.partial(add, index), total)

    total = lanes.loop(num_ues * num_layers, seat, complex_rows.zeros((num_symbols,)))
    starts = lanes.Offsets(num_symbols * size * group + place, size * np.arange(num_symbols))
    lanes.store_complex(received, starts, [total], place < size)


def _of_seat(sent: Any, timing: Any, seat: Array, of_line: Array) -> tuple[Complex, Complex]:
    """Its pilots `[symbol]` and its timing `[symbol, mode]`."""
    _, num_layers, num_symbols, num_modes = timing.shape
    ue, layer = launch.unravel(seat, (-1, num_layers))
    length = sent.shape[-2] * sent.shape[-1]
    first = length * (num_symbols * num_layers * ue + layer) + of_line
    pilots = lanes.Offsets(first, length * num_layers * np.arange(num_symbols))
    table = np.arange(num_symbols * num_modes).reshape(num_symbols, num_modes)
    factors = lanes.Offsets(lanes.spread(table.size * seat), table)
    return lanes.load_complex(sent, pilots), lanes.load_complex(timing, factors)
