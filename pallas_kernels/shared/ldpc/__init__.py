"""A code word's description, its rate recovery and the decoder's levels."""
