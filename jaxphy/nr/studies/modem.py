"""What a study's two kinds of transmitter and receiver share."""

import dataclasses
import functools
import inspect
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxphy.nr.channels.slots import noise_var_of
from jaxphy.nr.coding.decoding import check_effort
from jaxphy.nr.control.codes import check_false_alarm
from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.detection.detector import Methods, check_methods
from jaxphy.nr.grid.codebook import count_antenna_ports, precoders
from jaxphy.nr.link.hearing import Settings
from jaxphy.nr.link.receiver import receive
from jaxphy.nr.link.state import (
    check_settings,
)
from jaxphy.nr.link.transmitter import draw_bits
from jaxphy.nr.slot.pusch import Pusch, block_sizes, control_sizes, form_of
from jaxphy.nr.studies.air import Air, Lanes
from pallas_kernels.shared.ldpc.code import Effort

Counted = Literal["data", "ack", "csi1", "csi2"]
Wrong = Bool[Array, "lane ue"]
_SET_BY_THE_STUDY = (
    "estimator",
    "noise_var",
    "soft_buffer",
    "grid_start_prb",
    "subcarrier_spacing",
)


@dataclasses.dataclass(frozen=True, eq=False)
class Receiver:
    air: Air
    versions: tuple[int, ...] | None  # of each transmission, or None without HARQ
    count: Counted
    known_noise: bool
    options: dict[str, Any]  # the keywords of `receive` that the user may set

    def noise_var(self, snr_db: Array) -> Array | None:
        return noise_var_of(snr_db) if self.known_noise else None


def receiver_options(given: dict[str, Any]) -> dict[str, Any]:
    """With the defaults of `receive`."""
    if taken := [name for name in _SET_BY_THE_STUDY if name in given]:
        raise ValueError(f"the sweep sets {taken[0]} itself; see estimators and known_noise")
    parameters = inspect.signature(receive).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
    for name in given.keys() - defaults.keys():
        raise TypeError(f"receive() got an unexpected keyword argument {name!r}")
    options = {name: x for name, x in (defaults | given).items() if name not in _SET_BY_THE_STUDY}
    settings_of(options), decoding_of(options)  # Mistakes show before anything compiles.
    return options


def settings_of(options: dict[str, Any]) -> Settings:
    names = "correct_frequency_offset", "shrinkage", "implementation"
    return check_settings(*(options[name] for name in names))


def decoding_of(options: dict[str, Any]) -> tuple[Methods, Effort, float]:
    names = "equalizer", "demapper", "detector", "implementation"
    return (
        check_methods(*(options[name] for name in names)),
        check_effort(options["num_iterations"], options["early_stop"]),
        check_false_alarm(options["false_alarm"]),
    )


def ports_of(pusch: Pusch) -> tuple[int, ...]:
    """How many antenna ports each UE sends on."""
    return tuple(count_antenna_ports(np, form_of(pusch).rows)[0].tolist())


def layers_from_ports(pusch: Pusch, shape: tuple[int, int]) -> np.ndarray:
    """`[port, layer]`, padded to `shape`: it turns the ports' channel into the layers'."""
    from scipy.linalg import block_diag

    rows = form_of(pusch).rows
    matrix = np.eye(pusch.group.num_layers)
    if rows.tpmi is not None:
        each_ue = zip(precoders(np, rows)[0], ports_of(pusch), rows.layers_per_ue[0], strict=True)
        matrix = block_diag(*(own[:ports, :layers] for own, ports, layers in each_ue))
    padding = [(0, full - size) for size, full in zip(matrix.shape, shape, strict=True)]
    return np.pad(matrix, padding).astype(np.complex64)


def count_bits(pusch: Pusch) -> np.ndarray:
    """`[part, ue]`: of the data, and then of each part of the UCI."""
    return np.array([block_sizes(pusch), *(control_sizes(pusch, x) for x in PARTS)], np.int32)


def draw_payload(key: PRNGKeyArray, lanes: Lanes, counts: np.ndarray) -> dict[str, Any]:
    """For each part, the bits `[lane, count]` of each UE. Fewer are the first of more."""
    keys = lanes.keys(key)[:, 0]
    others = (jax.vmap(jax.random.fold_in, (0, None))(keys, 2**16 + i) for i in range(len(PARTS)))
    each = zip(("data", *PARTS), (keys, *others), counts.tolist(), strict=True)
    return {part: draw_bits(own, tuple(sizes)) for part, own, sizes in each}


def of_layers(h: Array, matrix: Any) -> Array:
    ports = range(h.shape[2])
    terms = (h[:, :, port, None] * matrix[None, None, port, :, None, None] for port in ports)
    return functools.reduce(jnp.add, terms)
