"""From the grid to one row of despread pilots for each port, antenna and hop."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import TINY, larger_part, squared_magnitude
from jaxphy.nr.srs import levelling, motion
from jaxphy.nr.srs.homes import Homes
from jaxphy.nr.srs.kinds import Kind
from jaxphy.nr.srs.signal import Despreader


class Combined(NamedTuple):
    pilots: Complex64[Array, "port antenna hop pilot"]
    peak: Float32[Array, " ue"]  # In these units, every square stays within float32's range.
    noise_gain: Float32[Array, " ue"]
    missed: Float32[Array, " ue"]  # of the channel's change
    levels: levelling.Levels | None  # if combining needed them


def combine(kind: Kind, despreader: Despreader, homes: Homes) -> Combined:
    """The pilots of each hop, as on its last symbol."""
    hops, num_ports = kind.symbols_of_hops, len(kind.ports)
    repeated = [own for own in hops if len(own) > 1]
    if not repeated:
        ones = jnp.ones(len(kind.ues), jnp.float32)
        heard = despreader.combine(hops, None)
        return Combined(heard, _peak(kind, heard), ones, 0 * ones, None)

    sample = motion.sample(kind.band, despreader.num_antennas)
    segments = despreader.sample(sample.reshape(len(sample), -1))
    peak = _peak(kind, segments)
    if repeated != [list(range(segments.shape[2]))]:
        segments = segments[:, :, np.concatenate(repeated)]
    segments = segments.reshape(*segments.shape[:2], *np.shape(repeated), *sample.shape[1:])
    cells = motion.spectra(segments * kind.to_ports(1 / peak).reshape(-1, 1, 1, 1, 1, 1))
    levels = levelling.level(kind, cells, sample.shape[2], np.size(repeated) * sample.shape[1])
    products = motion.products(cells, kind.to_ports(levels.amplitude**2))
    count = (sample.shape[0] * sample.shape[1] * kind.num_ports).astype(np.float32)
    weights, missed = jax.vmap(functools.partial(motion.combine, kind.band))(
        kind.mean_over_ports(products), jnp.asarray(count), homes
    )
    of_repeats = kind.to_ports(weights).reshape(num_ports, -1).T
    by_place = dict(zip(np.concatenate(repeated), of_repeats, strict=True))
    alone = jnp.ones(num_ports, jnp.complex64)
    of_symbols = jnp.stack([by_place.get(x, alone) for x in range(len(kind.hop_of_symbols))])
    pilots = despreader.combine(hops, of_symbols)
    noise_gain = functools.reduce(jnp.add, squared_magnitude(weights).reshape(len(weights), -1).T)
    noise_gain += len(hops) - len(repeated)
    return Combined(pilots, peak, noise_gain / len(hops), missed, levels)


def _peak(kind: Kind, pilots: Complex64[Array, "port antenna symbol pilot"]) -> Array:
    peak = kind.max_over_ports(larger_part(pilots).max(axis=(1, 2, 3)))
    return lax.stop_gradient(jnp.where(peak < TINY, 1, peak))
