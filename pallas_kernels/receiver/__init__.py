"""The receiver's kernels between the estimator's and the decoder's, in the order that they run.

`moments` and `following` give each layer's weights in time, `residual` the noise, and `detection`
the LLRs. All read a slot through `tables`, whether it is one UE group or a schedule.
"""
