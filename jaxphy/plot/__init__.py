"""Figures. Each function returns a matplotlib `Figure`; matplotlib loads on first use."""

from jaxphy.plot.channels import channel_estimate
from jaxphy.plot.triggers import efficiency_scan, score_against_time, unrolled_tank

__all__ = ["channel_estimate", "efficiency_scan", "score_against_time", "unrolled_tank"]
