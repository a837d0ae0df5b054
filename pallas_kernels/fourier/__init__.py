"""Two FFTs that stay in registers and shared memory: bit-exact int16, and OFDM demodulation."""
