"""The equaliser's kernel, and its regularisation, which the XLA version shares."""
