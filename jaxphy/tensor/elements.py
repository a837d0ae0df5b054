"""Element types: NumPy's, and the complex ones that it lacks."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxphy._core import checks

_PAIR_PREFIX = "complex_"
PAIR_TYPES = tuple(_PAIR_PREFIX + part for part in ("int8", "int16", "int32", "float16"))
_PLAIN_TYPES = (
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
)


def check_element_type(dtype: Any) -> str:
    name = checks.dtype_name(dtype)
    checks.choice("dtype", name, _PLAIN_TYPES + PAIR_TYPES)
    return name


def part_type(name: str) -> np.dtype:
    """What an array of such elements holds."""
    return jnp.dtype(name.removeprefix(_PAIR_PREFIX))


def part_shape(name: str) -> tuple[int, ...]:
    """The axis that such an array adds."""
    return (2,) if name in PAIR_TYPES else ()


def item_bytes(name: str) -> int:
    return part_type(name).itemsize * (2 if name in PAIR_TYPES else 1)
