"""From estimates at the DM-RS positions to every symbol: frequency offsets and fading."""
