"""5G NR uplink: OFDM, PUSCH DM-RS and channel estimation.

Grids are `[..., antenna, symbol, subcarrier]`; leading axes are batch axes. Units are Hz and
seconds, and indices start at 0.
"""

from jaxphy.nr.adaptive.estimate import AdaptiveEstimate, estimate_adaptive
from jaxphy.nr.channels.fading import sample_channel
from jaxphy.nr.channels.slots import SimulatedSlot, apply_channel, simulate_slot
from jaxphy.nr.channels.tdl import TdlChannel
from jaxphy.nr.estimation.design import design_filters
from jaxphy.nr.estimation.estimate import estimate_channel
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.estimation.interpolation import interpolate_time
from jaxphy.nr.estimation.least_squares import estimate_least_squares
from jaxphy.nr.estimation.mmse import ChannelEstimate
from jaxphy.nr.estimation.separable import estimate_separable
from jaxphy.nr.grid.carrier import Carrier
from jaxphy.nr.grid.dmrs import Dmrs
from jaxphy.nr.grid.group import UeGroup, stack_groups
from jaxphy.nr.grid.layouts import export_estimate, export_grid, import_estimate, import_grid
from jaxphy.nr.grid.ofdm import ofdm_demodulate, ofdm_modulate
from jaxphy.nr.grid.pilots import dmrs_grid
from jaxphy.nr.grid.positions import dmrs_symbols

__all__ = [
    "AdaptiveEstimate",
    "Carrier",
    "ChannelEstimate",
    "Dmrs",
    "Filters",
    "SimulatedSlot",
    "TdlChannel",
    "UeGroup",
    "apply_channel",
    "design_filters",
    "dmrs_grid",
    "dmrs_symbols",
    "estimate_adaptive",
    "estimate_channel",
    "estimate_least_squares",
    "estimate_separable",
    "export_estimate",
    "export_grid",
    "import_estimate",
    "import_grid",
    "interpolate_time",
    "ofdm_demodulate",
    "ofdm_modulate",
    "sample_channel",
    "simulate_slot",
    "stack_groups",
]

_LAZY = {
    "jaxphy.nr.learning.modules": ("LearnedDesign", "LearnedFilters"),
    "jaxphy.nr.learning.training": ("train_filters",),
    "jaxphy.nr.files.filters": ("export_filters", "load_filters", "save_filters"),
    "jaxphy.nr.grid.schedule": ("Schedule",),
    "jaxphy.nr.estimation.scheduled": ("ScheduleEstimate", "estimate_schedule"),
}


def __getattr__(name: str) -> object:
    import importlib

    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'jaxphy.nr' has no attribute {name!r}")
