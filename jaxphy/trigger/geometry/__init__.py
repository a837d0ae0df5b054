"""The detector, the trial vertices and the flight times between them: set-up on the host."""
