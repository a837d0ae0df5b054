"""The estimators that a receiver takes, brought to one form."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxphy._core import checks
from jaxphy._core.dispatch import Implementation
from jaxphy.nr.adaptive.estimate import estimate_adaptive
from jaxphy.nr.estimation.baseline import interpolate_pilots
from jaxphy.nr.estimation.design import design_filters
from jaxphy.nr.estimation.estimate import estimate_channel
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.estimation.least_squares import estimate_least_squares
from jaxphy.nr.grid.group import UeGroup

NAMES = ("least_squares", "mmse", "adaptive")
TRUE_CHANNEL = "true"
# A name, `Filters`, a function of (rx_grid, group), or a finished estimate.
Estimator = Any


class Estimate(NamedTuple):
    h: Any
    error_var: Any
    noise_var: Any

    @classmethod
    def of(cls, result: Any) -> "Estimate":
        """From an array, or from anything with an `h` and perhaps the variances."""
        variances = (getattr(result, name, None) for name in cls._fields[1:])
        return cls(getattr(result, "h", result), *variances)


def as_function(
    estimator: Estimator,
    group: UeGroup,
    grid_start_prb: Any,
    spacing: Any,
    implementation: Implementation,
) -> Callable[[Any], Any] | None:
    """A function of the grid alone, or None for a finished estimate."""
    if isinstance(estimator, str):
        if estimator == TRUE_CHANNEL:
            raise ValueError("only a sweep knows the true channel; pass its array as the estimator")
        checks.choice("estimator", estimator, NAMES)
        estimator = _by_name(estimator, group, spacing, implementation)
    if isinstance(estimator, Filters):
        filters = estimator
        estimator = functools.partial(
            estimate_channel, filters=filters, implementation=implementation
        )
    if callable(estimator):
        # A function that only ever sees whole grids need not know the keyword.
        at_zero = not checks.is_traced(grid_start_prb) and not np.any(grid_start_prb)
        options = {} if at_zero else {"grid_start_prb": grid_start_prb}
        return lambda rx_grid: estimator(rx_grid, group, **options)
    if not isinstance(Estimate.of(estimator).h, jax.Array | np.ndarray):
        raise ValueError(
            f"estimator must be one of {', '.join(map(repr, NAMES))}, Filters, a function of "
            f"(rx_grid, group) or the channel itself, got {type(estimator).__name__}"
        )
    return None


def _by_name(name: str, group: UeGroup, spacing: Any, implementation: Implementation) -> Estimator:
    if name == "least_squares":
        return _least_squares
    if name == "adaptive":
        return functools.partial(
            estimate_adaptive, subcarrier_spacing=spacing, implementation=implementation
        )
    if checks.is_traced(spacing) or spacing.ndim:
        return design_filters(spacing, config_type=group.dmrs.config_type)
    return _default_filters(float(spacing), group.dmrs.config_type)


def _least_squares(rx_grid: Any, group: UeGroup, **options: Any) -> jax.Array:
    return interpolate_pilots(estimate_least_squares(rx_grid, group, **options), group)


@functools.lru_cache(maxsize=16)
def _default_filters(spacing: float, config_type: int) -> Filters:
    # Designed now, even under `jit`, and not again in every compiled call.
    with jax.core.eval_context():
        return jax.device_get(design_filters(spacing, config_type=config_type))
