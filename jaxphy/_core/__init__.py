"""What every module shares: pytrees, argument checks, batching, dispatch and safe files."""
