"""The whole uplink: a transmitter, a receiver, and their block error rate."""
