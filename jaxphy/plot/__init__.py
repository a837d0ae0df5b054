"""Figures. Each function returns a matplotlib `Figure`; matplotlib loads on first use."""

from jaxphy.plot.channels import channel_estimate
from jaxphy.plot.error_rates import bler_curves
from jaxphy.plot.triggers import efficiency_scan, score_against_time, unrolled_tank

__all__ = [
    "bler_curves",
    "channel_estimate",
    "efficiency_scan",
    "score_against_time",
    "unrolled_tank",
]
