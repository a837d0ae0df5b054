"""The default estimator, which designs each layer's filter from the slot.

The method is in `pallas_kernels/shared/delay_profile.py`, which XLA and the kernel share.
"""
