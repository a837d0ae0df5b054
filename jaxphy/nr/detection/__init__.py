"""From a channel estimate to LLRs: measurements, equalisers and the demapper."""
