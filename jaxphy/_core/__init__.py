"""What every module shares: pytrees, argument checks, batching and dispatch."""
