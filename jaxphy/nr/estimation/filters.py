"""The frequency filters of the estimator, stored as cuPHY stores them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy._core.struct import Struct, static
from jaxphy.nr.estimation.tiling import MAX_SMALL_PRB, MAX_WINDOW_PRB, WINDOW_PRB
from jaxphy.nr.grid.dmrs import COMBS
from jaxphy.nr.grid.numerology import EXTENDED_CP_SPACING, SUBCARRIERS_PER_PRB

BANKS = ("w_freq", "w_freq4", "w_freq_small")
DEFAULT_SPACING = 30e3
_MIN_SPACING = 1e3


class Filters(Struct):
    """Filter banks and rotation sequences. Get them from `design_filters`, or supply your own.

    A bank is `[output, pilot, filter]`. Every field but `config_type` is a differentiable leaf.
    The shapes below are for DM-RS type 1, and are cuPHY's.

    Attributes:
        w_freq: `(49, 48, 3)`: the middle, lower and upper filters from 8 PRBs to 4.
        w_freq4: `(25, 24, 3)`: the same from 4 PRBs to 2.
        w_freq_small: `(37, 18, 3)`: the filters for 1, 2 and 3 PRBs, padded with zeros.
        shift_seq: `(48,)`: rotates a window's pilots to zero delay, if the delay is fixed.
            Either sequence may be given as a column, `(n, 1)`.
        unshift_seq: `(97,)`: rotates the filtered subcarriers back.
        subcarrier_spacing: In Hz. It converts the reported delay to seconds.
        config_type: The DM-RS type that the filters serve. Static.
    """

    w_freq: Float32[Array, "... _ _ 3"]
    w_freq4: Float32[Array, "... _ _ 3"]
    w_freq_small: Float32[Array, "... _ _ 3"]
    shift_seq: Complex64[Array, "... _"]
    unshift_seq: Complex64[Array, "... _"]
    subcarrier_spacing: Float32[Array, "..."]
    config_type: int = static()

    def __init__(
        self,
        w_freq: ArrayLike,
        w_freq4: ArrayLike,
        w_freq_small: ArrayLike,
        shift_seq: ArrayLike,
        unshift_seq: ArrayLike,
        subcarrier_spacing: ArrayLike = 30e3,
        config_type: int = 1,
    ) -> None:
        config_type = checks.static_int("config_type", config_type, 1, 2)
        spacing = check_subcarrier_spacing(subcarrier_spacing)
        banks = dict(zip(BANKS, (w_freq, w_freq4, w_freq_small), strict=True))
        sequences = {"shift_seq": shift_seq, "unshift_seq": unshift_seq}
        tables = {
            **{
                name: checks.leaf(checks.array(name, w, "iuf"), np.float32)
                for name, w in banks.items()
            },
            **{name: checks.as_complex(checks.array(name, s)) for name, s in sequences.items()},
        }
        batch = tables["w_freq"].shape[:-3]
        for name, shape in table_shapes(config_type).items():
            if name in sequences and tables[name].shape == (*batch, *shape, 1):
                tables[name] = tables[name][..., 0]  # pyAerial's are columns.
            if tables[name].shape != batch + shape:
                raise ValueError(
                    f"{name} for DM-RS type {config_type} must have shape {batch + shape}, "
                    f"got {tables[name].shape}"
                )
            table = tables[name]
            if not checks.is_traced(table) and not np.isfinite(np.asarray(table)).all():
                raise ValueError(f"{name} must be finite")
        if spacing.shape not in ((), batch):
            raise ValueError(
                f"subcarrier_spacing must be one value or of shape {batch}, got {spacing.shape}"
            )
        spacing = checks.leaf(spacing, np.float32, batch)
        self._set(**tables, subcarrier_spacing=spacing, config_type=config_type)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that all leaves share."""
        return self.w_freq.shape[:-3]


def leaves_of(filters: Filters) -> dict[str, Any]:
    return {name: value for name, value in vars(filters).items() if name != "config_type"}


def table_shapes(config_type: int) -> dict[str, tuple[int, ...]]:
    """Outputs include spare ones, so that a filter serves every CDM group."""
    comb = COMBS[config_type]

    def outputs(num_prb: int) -> int:
        return SUBCARRIERS_PER_PRB * num_prb + comb.max_offset

    return {
        **{bank: (outputs(n // 2), comb.pilots_per_prb * n, 3) for bank, n in WINDOW_PRB.items()},
        "w_freq_small": (outputs(MAX_SMALL_PRB), comb.pilots_per_prb * MAX_SMALL_PRB, 3),
        "shift_seq": (comb.pilots_per_prb * MAX_WINDOW_PRB,),
        "unshift_seq": (outputs(MAX_WINDOW_PRB),),
    }


def check_subcarrier_spacing(subcarrier_spacing: Any) -> Any:
    spacing = checks.reals("subcarrier_spacing", subcarrier_spacing, positive=True)
    if not checks.is_traced(spacing) and (spacing < _MIN_SPACING).any():
        raise ValueError(
            f"subcarrier_spacing is in Hz and must be at least {_MIN_SPACING:g}, got "
            f"{spacing.min():g}; write 30e3 for 30 kHz"
        )
    return spacing


def spacing_of(filters: Filters | None, subcarrier_spacing: Any, extended_cp: bool) -> Any:
    """The spacing of whichever argument carries one. Two traced ones that differ give NaN."""
    implied = EXTENDED_CP_SPACING if extended_cp else DEFAULT_SPACING
    if filters is None or subcarrier_spacing is None:
        given = subcarrier_spacing if filters is None else filters.subcarrier_spacing
        spacing = check_subcarrier_spacing(implied if given is None else given)
    else:
        spacing = _agreed(filters, check_subcarrier_spacing(subcarrier_spacing))
    if extended_cp and not checks.is_traced(spacing) and (np.asarray(spacing) != implied).any():
        raise ValueError(
            f"the extended prefix needs a subcarrier_spacing of 60e3, got {spacing.tolist()}; "
            "leave it out, and design any filters for 60e3"
        )
    return spacing


def _agreed(filters: Filters, spacing: Any) -> Any:
    designed = filters.subcarrier_spacing
    common_batch_shape(filters=designed.shape, subcarrier_spacing=spacing.shape)
    if checks.is_traced(designed, spacing):
        return jnp.where(jnp.equal(*jnp.broadcast_arrays(designed, spacing)), designed, jnp.nan)
    if (np.asarray(designed) != spacing).any():
        raise ValueError(
            f"subcarrier_spacing is {spacing.tolist()} Hz but the filters are for "
            f"{designed.tolist()} Hz; leave it out, or pass it to design_filters too"
        )
    return np.asarray(designed)


def check_one_set(name: str, filters: Any) -> Filters:
    """Return filters without batch axes, checked again: an optimiser bypasses their constructor."""
    checks.instance(name, filters, Filters, "get them from nr.design_filters()")
    if filters.batch_shape:
        raise ValueError(
            f"{name} must be one set of filters, got a batch of shape {filters.batch_shape}; take "
            "one at a time"
        )
    return filters.replace()


def check_filter_choice(filters: Any, delay: Any, config_type: int) -> None:
    checks.choice("delay", delay, ("tracked", "fixed"))
    if filters is None and delay == "fixed":
        raise ValueError(
            "delay='fixed' needs filters, such as nr.design_filters(); without them each UE's "
            "delay is found from the slot"
        )
    if filters is None:
        return
    remedy = "get them from nr.design_filters(), or a learned module's `filters`"
    checks.instance("filters", filters, Filters, remedy)
    if filters.config_type != config_type:
        raise ValueError(
            f"filters are for DM-RS type {filters.config_type} but the group uses type "
            f"{config_type}; pass config_type={config_type} to design_filters"
        )
