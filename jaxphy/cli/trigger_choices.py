"""`jaxphy trigger`: the values of its flags that take a name."""

import enum


class Method(enum.StrEnum):
    vertices = "vertices"
    directions = "directions"
    cone = "cone"
    nhits = "nhits"
    nhits_stepped = "nhits-stepped"


class GridName(enum.StrEnum):
    cylindrical = "cylindrical"
    cartesian = "cartesian"
    symmetric = "symmetric"
