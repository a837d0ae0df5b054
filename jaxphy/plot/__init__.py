"""Figures. Each function returns a matplotlib `Figure`; matplotlib loads on first use."""

from jaxphy.plot.channels import channel_estimate

__all__ = ["channel_estimate"]
