"""5G NR uplink: OFDM, PUSCH DM-RS and channel estimation.

Grids are `[..., antenna, symbol, subcarrier]`; leading axes are batch axes. Units are Hz and
seconds, and indices start at 0.
"""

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
    "Carrier",
    "ChannelEstimate",
    "Dmrs",
    "Filters",
    "UeGroup",
    "design_filters",
    "dmrs_grid",
    "dmrs_symbols",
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
    "stack_groups",
]
