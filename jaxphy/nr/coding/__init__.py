"""The UL-SCH of TS 38.212: from transport blocks to scrambled bits, and back from LLRs."""
