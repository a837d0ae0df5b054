"""What the pilots show besides the channel: noise, interference, offsets and timing."""
