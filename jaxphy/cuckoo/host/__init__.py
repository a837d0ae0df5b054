"""What happens only outside `jit`, where the host can change shapes."""
