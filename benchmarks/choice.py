"""Each estimator's error against its time, on three kinds of slot. It writes a figure too."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from benchmarks import tables, timing
from benchmarks.checks import require
from jaxphy import nr
from jaxphy.plot import style

_FIGURE = "estimators.png"
_ESTIMATORS = {
    "Least squares": "least_squares",
    "cuPHY's filters": "mmse",
    "RKHS": "rkhs",
    "Default": "auto",
    "Adaptive": "adaptive",
}


class Scene(NamedTuple):
    name: str
    num_prb: int
    num_antennas: int
    num_layers: int
    channel: nr.TdlChannel | nr.CdlChannel
    snr_db: float
    most_error_db: float


class Point(NamedTuple):
    microseconds: float  # for each slot
    nmse_db: float


def run() -> None:
    num_slots = 64 if timing.on_gpu() else 16
    print(f"`channel_state` on {num_slots} slots: the NMSE in dB, and the µs for each slot.\n")
    points = {scene.name: list(measure(scene, num_slots)) for scene in scenes()}
    cells = [[f"{x.nmse_db:.1f}, {x.microseconds:.3g}" for x in own] for own in points.values()]
    tables.print_table(["Estimator", *points], zip(_ESTIMATORS, *cells, strict=True))
    draw(points, jax.devices()[0].device_kind).savefig(_FIGURE, dpi=110)
    print(f"Wrote {_FIGURE}.\n")


def scenes() -> list[Scene]:
    array = nr.PanelArray(2, 8, "cross", "38.901")
    return [
        Scene("Wide", 273, 4, 4, nr.TdlChannel("TDL-C", 300e-9, doppler=100.0), 20.0, -15.0),
        Scene("Narrow", 8, 4, 2, nr.TdlChannel("TDL-B", 100e-9, doppler=400.0), 5.0, -8.0),
        Scene("Array", 24, 32, 2, nr.CdlChannel("CDL-B", 100e-9, gnb_array=array), 0.0, -4.0),
    ]


def measure(scene: Scene, num_slots: int) -> Iterator[Point]:
    group = nr.UeGroup(nr.Dmrs((2, 11)), scene.num_prb, ports=range(scene.num_layers))
    keys = jax.random.split(jax.random.key(2), num_slots)
    slots = nr.simulate_slot(
        keys, group, scene.channel, num_antennas=scene.num_antennas, snr_db=scene.snr_db
    )
    arguments = [(slots.rx_grid, group)]
    for name, estimator in _ESTIMATORS.items():
        estimate = jax.jit(functools.partial(_for_the_equalizer, estimator))
        error = jnp.mean(abs(estimate(*arguments[0])[0] - slots.h) ** 2)
        nmse_db = float(10 * jnp.log10(error / jnp.mean(abs(slots.h) ** 2)))
        require(nmse_db < scene.most_error_db, f"{name} is {nmse_db:.1f} dB from the true channel")
        yield Point(1e6 * timing.seconds(estimate, arguments) / num_slots, nmse_db)


def draw(points: dict[str, list[Point]], device: str) -> Any:
    figure, panels = style.subplots(1, len(points), size=(9.0, 3.2))
    for axes, (title, own) in zip(panels, points.items(), strict=True):
        for name, point, marker in zip(_ESTIMATORS, own, "vs^oD", strict=True):
            axes.semilogx(*point, marker, label=name if axes is panels[0] else None)
        axes.set(title=title)
        decades = [math.log10(point.microseconds) for point in own]
        axes.set_xlim(10 ** math.floor(min(decades) - 0.05), 10 ** math.ceil(max(decades) + 0.05))
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        style.add_grid(axes, "both")
    panels[len(panels) // 2].set_xlabel(f"µs a slot on {device}")
    panels[0].set_ylabel("NMSE, dB")
    style.add_legend(figure)
    return figure


def _for_the_equalizer(estimator: Any, rx_grid: jax.Array, group: nr.UeGroup) -> tuple[Any, ...]:
    state = nr.channel_state(rx_grid, group, estimator)
    return state.h, state.noise_var, state.error_var
