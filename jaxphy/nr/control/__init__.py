"""Uplink control information on the PUSCH."""
