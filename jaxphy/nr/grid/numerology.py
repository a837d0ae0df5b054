"""Sizes and ranges of NR with the normal cyclic prefix (TS 38.211, TS 38.331)."""

SUBCARRIERS_PER_PRB = 12
SYMBOLS_PER_SLOT = 14
MAX_PRB = 275
# A carrier may begin up to 2199 resource blocks above common resource block 0.
MAX_COMMON_PRB = 2199 + MAX_PRB
MAX_SLOT_NUMBER = 639  # 960 kHz
MAX_N_ID = 65535
MAX_PUSCH_IDENTITY = 1007  # takes the place of n_id with transform precoding
MAX_LAYERS = 12
MAX_PRG_SIZE = 4
