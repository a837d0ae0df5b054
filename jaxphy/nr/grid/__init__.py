"""The resource grid: DM-RS patterns, UE groups and pilots."""
