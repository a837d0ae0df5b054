"""Flax NNX modules that give the estimator its filters.

Each holds a fixed start and trains a departure from it, which is zero at first. Weight decay then
pulls towards the start, and whatever gets no gradient stays exactly as it was.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float32

from jaxphy._core import checks
from jaxphy.nr.estimation.design import DEFAULT_CENTER, design_filters
from jaxphy.nr.estimation.estimate import estimate_channel
from jaxphy.nr.estimation.filters import BANKS, Filters, check_one_set, leaves_of, table_shapes
from jaxphy.nr.estimation.scheduled import estimate_schedule
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.slot.schedule import Schedule


class Fixed(nnx.Variable):
    """State that optimisers leave alone."""


class LearnedEstimator(nnx.Module):
    """What the two modules share: a fixed start, and a call that estimates with their filters."""

    def __init__(self, config_type: int, start: dict[str, Any]) -> None:
        self.config_type = config_type
        # Copies, so that a training step may donate the module.
        self.start = nnx.Dict({name: Fixed(jnp.array(x, copy=True)) for name, x in start.items()})

    @property
    def filters(self) -> Filters:
        """The filters as they are now, for `estimate_channel`."""
        raise NotImplementedError

    def __call__(self, rx_grid: ArrayLike, group: UeGroup | Schedule, **options: Any) -> Any:
        """`estimate_channel` or `estimate_schedule` with these filters, and their keywords."""
        if isinstance(group, Schedule):
            return estimate_schedule(rx_grid, group, self.filters, **options)
        return estimate_channel(rx_grid, group, self.filters, **options)

    def _start_values(self) -> dict[str, Array]:
        # `jax.grad` of a whole module would otherwise pay for their derivatives too.
        return {name: lax.stop_gradient(value[...]) for name, value in self.start.items()}


class LearnedFilters(LearnedEstimator):
    """Filters whose every coefficient can be trained. The rotation sequences stay fixed.

    Neighbouring pilots are so alike that a loss is badly conditioned in the coefficients. The
    parameters are therefore the cosine transform of a correction, along the pilots. That nearly
    decorrelates them, so Adam's scaling of each parameter does the rest.

    Args:
        start: The filters to start from: a design, or trained ones. None is `design_filters()`.

    Attributes:
        corrections: An `nnx.Param` for each bank, of that bank's shape.

    >>> from jaxphy import nr
    >>> model = nr.LearnedFilters(nr.design_filters(config_type=2))
    >>> model.filters.w_freq.shape
    (52, 32, 3)
    """

    def __init__(self, start: Filters | None = None) -> None:
        start = check_one_set("start", design_filters() if start is None else start)
        super().__init__(start.config_type, leaves_of(start))
        self.corrections = nnx.Dict(
            {bank: nnx.Param(jnp.zeros_like(getattr(start, bank))) for bank in BANKS}
        )

    @property
    def filters(self) -> Filters:
        tables = self._start_values()
        for bank, correction in self.corrections.items():
            bases = _cosine_bases(self.config_type, bank)
            tables[bank] += jnp.einsum("ocf,cpf->opf", correction[...], bases, precision="highest")
        return Filters(**tables, config_type=self.config_type)


class LearnedDesign(LearnedEstimator):
    """Designed filters whose width, noise and centre can be trained.

    It starts from `design_filters` of the same arguments, each a single value. In their own units
    the gradients differ by 10⁴ or more, so the width and the noise are trained in log space. The
    centre may be zero or negative; it is trained in widths, and only by a fixed delay.

    Attributes:
        log_width: The log of `delay_width` over its start.
        log_noise: The log of `noise_var` over its start.
        center_shift: The change in `delay_center / delay_width`.

    >>> from jaxphy import nr
    >>> model = nr.LearnedDesign(delay_width=2e-6)
    >>> print(f"{model.settings['delay_center']:.3g}")
    8.75e-07
    """

    def __init__(
        self,
        subcarrier_spacing: ArrayLike = 30e3,
        delay_width: ArrayLike = 1e-6,
        noise_var: ArrayLike = 1e-3,
        config_type: int = 1,
        delay_center: ArrayLike | None = None,
    ) -> None:
        design = design_filters(
            subcarrier_spacing, delay_width, noise_var, config_type, delay_center
        )
        check_one_set("the design", design)
        width = checks.reals("delay_width", delay_width)
        center = DEFAULT_CENTER * width if delay_center is None else delay_center
        start = {
            "subcarrier_spacing": design.subcarrier_spacing,
            "delay_width": width,
            "noise_var": checks.reals("noise_var", noise_var),
            "delay_center": checks.reals("delay_center", center),
        }
        super().__init__(design.config_type, start)
        self.log_width = nnx.Param(jnp.zeros((), jnp.float32))
        self.log_noise = nnx.Param(jnp.zeros((), jnp.float32))
        self.center_shift = nnx.Param(jnp.zeros((), jnp.float32))

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of `design_filters` as they are now, in Hz and seconds."""
        start, growth = self._start_values(), jnp.exp(self.log_width[...])
        shift = self.center_shift[...] * start["delay_width"]
        return {
            "subcarrier_spacing": start["subcarrier_spacing"],
            "delay_width": start["delay_width"] * growth,
            "noise_var": start["noise_var"] * jnp.exp(self.log_noise[...]),
            "config_type": self.config_type,
            "delay_center": (start["delay_center"] + shift) * growth,
        }

    @property
    def filters(self) -> Filters:
        return design_filters(**self.settings)


@functools.cache
def _cosine_bases(config_type: int, bank: str) -> Float32[np.ndarray, "cosine pilot filter"]:
    """An orthonormal DCT-II over the pilots that each filter reads, which leaves padding zero."""
    _, num_pilots, num_filters = table_shapes(config_type)[bank]
    bases = np.zeros((num_pilots, num_pilots, num_filters), np.float32)
    for index in range(num_filters):
        size = num_pilots * (index + 1) // num_filters if bank == "w_freq_small" else num_pilots
        cosines = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
        bases[:size, :size, index] = cosines / np.linalg.norm(cosines, axis=1, keepdims=True)
    return bases
