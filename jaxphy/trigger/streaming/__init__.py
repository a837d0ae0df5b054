"""The vertex trigger on a run of any length."""
