"""Light in water, with TriggerApplication's constants."""

import math

REFRACTIVE_INDEX = 1.3330
LIGHT_SPEED = 29.9792 / REFRACTIVE_INDEX  # cm/ns
CHERENKOV_ANGLE = math.acos(1 / REFRACTIVE_INDEX)
