"""What a slot holds: as users describe it, and as the stages read it."""
