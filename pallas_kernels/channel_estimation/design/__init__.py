"""The pass that designs each layer's filter from its pilots, a block to a layer.

A lane is first a snapshot, then a cell of the delay profile, and last the real or imaginary part
of one output of the filter. `pallas_kernels/shared/delay_profile.py` has the method.
"""
