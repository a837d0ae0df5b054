"""One CDL link's frequency response on the CPU beside Sionna's, and the memory that it needs."""

import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import timing, workloads
from benchmarks.checks import require
from benchmarks.tables import print_table
from jaxphy import nr

_SPREAD, _CARRIER, _SPACING, _VELOCITY = 300e-9, 3.5e9, 30e3, (10.0, 0.0, 0.0)
_LINKS = [(1, 2, 2, 52), (4, 8, 1, 273), (4, 8, 4, 273)]  # rows, columns, UE ports and PRBs
_NUM_CHECKED = 16
_MAX_POWER_GAP_DB = 1.5  # Between the means of that many draws.


def run() -> None:
    has_sionna = importlib.util.find_spec("sionna") is not None
    if not has_sionna:
        print('Without Sionna, which `pip install ".[sionna]"` brings.\n')
    print("One draw of CDL-C at 300 ns, on 14 symbols and every subcarrier, on the CPU.\n")
    header = ["Antennas", "Ports", "PRBs", "Memory / result", "jaxphy, ms"]
    with jax.default_device(jax.devices("cpu")[0]):
        print_table(
            header + ["Sionna, ms", "Speed-up"] * has_sionna,
            (row(*link, has_sionna) for link in _LINKS),
        )


def row(rows: int, columns: int, num_ports: int, num_prb: int, has_sionna: bool) -> list[Any]:
    gnb = nr.PanelArray(rows, columns, "cross", "38.901")
    ue = nr.PanelArray(1, num_ports // 2, "VH") if num_ports > 1 else nr.PanelArray(1, 1)
    channel = nr.CdlChannel(
        "CDL-C", _SPREAD, gnb_array=gnb, ue_array=ue, carrier_frequency=_CARRIER, velocity=_VELOCITY
    )
    group = nr.UeGroup(workloads.TWO_SINGLE, num_prb, ports=range(num_ports))
    calls = [(key, group, channel) for key in jax.random.split(jax.random.key(0), _NUM_CHECKED)]
    ours = jax.jit(nr.sample_channel).lower(*calls[0]).compile()
    power_db = _power_db(ours(*call) for call in calls)
    require(abs(power_db) < _MAX_POWER_GAP_DB, f"a mean power of {power_db:.1f} dB")
    memory: Any = ours.memory_analysis()
    result = memory.output_size_in_bytes
    ratio = (memory.argument_size_in_bytes + memory.temp_size_in_bytes + result) / result
    seconds = timing.wall_seconds(ours, calls)
    cells = [gnb.num_elements, num_ports, num_prb, f"{ratio:.2f}", f"{seconds * 1e3:.1f}"]
    if not has_sionna:
        return cells

    theirs, plain = _sionna_draw(gnb, ue, num_prb), channel.replace(normalise=False)
    require(theirs().numel() * 8 == result, "Sionna's result has another size")
    gap = _power_db(theirs() for _ in calls)
    gap -= _power_db(nr.sample_channel(key, group, plain) for key, *_ in calls)
    require(abs(gap) < _MAX_POWER_GAP_DB, f"Sionna's mean power differs by {gap:.1f} dB")
    baseline = timing.wall_seconds(theirs, [()])
    return [*cells, f"{baseline * 1e3:,.1f}", f"{baseline / seconds:.1f}×"]


def _power_db(draws: Any) -> float:
    return 10 * np.log10(np.mean([np.mean(abs(np.asarray(h)) ** 2) for h in draws]))


def _sionna_draw(gnb: nr.PanelArray, ue: nr.PanelArray, num_prb: int) -> Callable[[], Any]:
    import torch
    from sionna.phy import channel, config

    config.device, config.seed = "cpu", 0

    def panel(array: nr.PanelArray) -> Any:
        kind = "single" if array.polarisation == "V" else "dual"
        return channel.tr38901.AntennaArray(
            array.rows, array.columns, kind, array.polarisation, array.pattern, _CARRIER
        )

    cdl = channel.tr38901.CDL(
        "C",
        _SPREAD,
        _CARRIER,
        panel(ue),
        panel(gnb),
        "uplink",
        ut_orientation=torch.zeros(3),
        bs_orientation=torch.zeros(3),
        ut_velocity=torch.tensor(_VELOCITY),
    )
    frequencies = channel.subcarrier_frequencies(12 * num_prb, _SPACING)
    symbol_rate = 14 * _SPACING / 15
    return lambda: channel.cir_to_ofdm_channel(frequencies, *cdl(1, 14, symbol_rate))
