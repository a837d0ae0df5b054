"""The estimator that infers the channel's statistics from the slot.

Here delays are in turns per subcarrier and frequencies in turns per symbol, so nothing depends
on the numerology. A snapshot is what one layer shows at one antenna in one block of PRBs.
"""
