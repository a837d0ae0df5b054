"""From coded bits to a layer's resource elements, and back."""
