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
from jaxphy.nr.estimation.filters import Filters, spacing_of
from jaxphy.nr.estimation.least_squares import estimate_least_squares
from jaxphy.nr.grid.group import UeGroup

AUTO = "auto"
NAMES = ("least_squares", "mmse", AUTO, "adaptive")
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


def is_named(estimator: Estimator, name: str) -> bool:
    return isinstance(estimator, str) and estimator == name


def is_finished(estimator: Estimator) -> bool:
    """Whether it is an estimate already. Anything that is no estimator at all is refused."""
    if is_named(estimator, TRUE_CHANNEL):
        raise ValueError("only a sweep knows the true channel; pass its array as the estimator")
    if isinstance(estimator, str):
        checks.choice("estimator", estimator, NAMES)
    if isinstance(estimator, str | Filters) or callable(estimator):
        return False
    if not isinstance(Estimate.of(estimator).h, jax.Array | np.ndarray):
        raise ValueError(
            f"estimator must be one of {', '.join(map(repr, NAMES))}, Filters, a function of "
            f"(rx_grid, group) or the channel itself, got {type(estimator).__name__}"
        )
    return True


def filters_of(estimator: Estimator) -> Filters | None:
    """Those that it is, or that a learned module holds."""
    filters = getattr(estimator, "filters", estimator)
    return filters if isinstance(filters, Filters) else None


def spacing_for(estimator: Estimator, subcarrier_spacing: Any) -> Any:
    """Filters must agree with a spacing that is given. An estimate's only stands in for one."""
    filters = filters_of(estimator)
    if subcarrier_spacing is None and filters is None:
        subcarrier_spacing = getattr(estimator, "subcarrier_spacing", None)
    return spacing_of(filters, subcarrier_spacing)


def as_function(
    estimator: Estimator,
    group: UeGroup,
    grid_start_prb: Any,
    spacing: Any,
    expected_frequency_offset: Any,
    implementation: Implementation,
) -> Callable[[Any], Any]:
    """A function of the grid alone, from anything but a finished estimate or the default."""
    if is_named(estimator, "least_squares"):
        estimator = _least_squares
    elif is_named(estimator, "mmse"):
        estimator = _cuphys_filters(spacing, group.dmrs.config_type)
    elif is_named(estimator, "adaptive"):
        estimator = functools.partial(
            estimate_adaptive,
            subcarrier_spacing=spacing,
            expected_frequency_offset=expected_frequency_offset,
            implementation=implementation,
        )
    if isinstance(estimator, Filters):
        estimator = functools.partial(
            estimate_channel, filters=estimator, implementation=implementation
        )
    # A function that only ever sees whole grids need not know the keyword.
    at_zero = not checks.is_traced(grid_start_prb) and not np.any(grid_start_prb)
    options = {} if at_zero else {"grid_start_prb": grid_start_prb}
    return lambda rx_grid: estimator(rx_grid, group, **options)


def _cuphys_filters(spacing: Any, config_type: int) -> Filters:
    if checks.is_traced(spacing) or spacing.ndim:
        return design_filters(spacing, config_type=config_type)
    return _default_filters(float(spacing), config_type)


def _least_squares(rx_grid: Any, group: UeGroup, **options: Any) -> jax.Array:
    return interpolate_pilots(estimate_least_squares(rx_grid, group, **options), group)


@functools.lru_cache(maxsize=16)
def _default_filters(spacing: float, config_type: int) -> Filters:
    # Designed now, even under `jit`, and not again in every compiled call.
    with jax.core.eval_context():
        return jax.device_get(design_filters(spacing, config_type=config_type))
