"""From scores to triggers, and the hits that they read out."""
