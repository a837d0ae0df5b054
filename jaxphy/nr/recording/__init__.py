"""From a radio's samples to bits: finding a slot, decoding it, and saying why that failed."""
