"""The public call of the SRS estimator."""

import functools
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation
from jaxphy._core.numerics import own_numerics
from jaxphy._core.struct import Struct
from jaxphy.nr.grid.received import check_grid, count_prbs, grid_shape
from jaxphy.nr.srs.clashes import (
    check_one_slot,
    check_sounding,
    is_in_another_slot,
    is_valid,
    meets_another_sequence,
    neighbours,
)
from jaxphy.nr.srs.filtering import OfPorts, OfUes, estimate_kind
from jaxphy.nr.srs.homes import Homes, find_homes
from jaxphy.nr.srs.kinds import Kind
from jaxphy.nr.srs.layout import Layout, Sounding, lay_out, tabulate
from jaxphy.nr.srs.resource import Srs
from jaxphy.nr.srs.signal import Despreader

Part = TypeVar("Part", OfPorts, OfUes)
_LEAST_SNR = 1e-10
_MAX_DELAY = 0.5  # in turns per subcarrier
_MAX_GAINS = 2**28  # Indices into the filters' outputs then fit in 32 bits.


class SrsEstimate(Struct):
    """The result of `estimate_srs`. Ports run UE by UE, in the order of the list.

    Attributes:
        h: The channel of each port, without the 1/√`num_ports` of its pilots, on the last symbol
            that sounded the PRB. It is zero where the port was not sounded.
        error_var: The expected `abs(h - truth) ** 2`, as a mean over the antennas. Where the port
            was not sounded that is the UE's `rsrp`, or infinity if its SRS was not due.
        sounded: Whether the port's SRS covered the subcarrier's PRB.
        rsrp: The power of the UE's SRS on one element at one antenna, which is also the mean
            of `abs(h) ** 2` over its ports.
        noise_var: The noise on one element of the UE's SRS. It includes any SRS with another
            sequence there.
        noise_trusted: False where `noise_var`, `snr_db` and `error_var` may be far off: echoes fill
            the pilots or may be another port's, there is next to no noise, a listed UE with
            another sequence shares the elements, the noise is uneven over the UE's PRBs, a noisy
            antenna leaves its power in doubt, or the UE is not detected.
        snr_db: `rsrp` over `noise_var`, from −100 dB.
        delay: The UE's mean delay in seconds, timing offset included. 0 if it is not detected.
        detected: Whether the UE's pilots stand out from the noise and from the other UEs.
        valid: False where a traced value broke a rule, left the grid or made two UEs collide.
            There the numbers are NaN.
    """

    h: Complex64[Array, "... antenna port subcarrier"]
    error_var: Float32[Array, "... 1 port subcarrier"]
    sounded: Bool[Array, "... 1 port subcarrier"]
    rsrp: Float32[Array, "... ue"]
    noise_var: Float32[Array, "... ue"]
    noise_trusted: Bool[Array, "... ue"]
    snr_db: Float32[Array, "... ue"]
    delay: Float32[Array, "... ue"]
    detected: Bool[Array, "... ue"]
    valid: Bool[Array, "..."]


def estimate_srs(
    rx_grid: ArrayLike,
    srs: Srs | Sequence[Srs],
    *,
    expected_delay: ArrayLike = 0.0,
    grid_start_prb: ArrayLike = 0,
    implementation: Implementation = "auto",
) -> SrsEstimate:
    """Estimate the channel of every port that sounds in a slot.

    Each UE's delay profile and noise are learned from the slot, and its ports get the Wiener
    filter for those. Leading axes of all arguments broadcast together.

    Args:
        rx_grid: `[..., antenna, 14, subcarrier]`, complex, or float16 with real and imaginary
            parts on a last axis.
        srs: A list with the SRS of each UE, or one alone. List every UE that shares a comb and a
            sequence with another: an unlisted one can pass for a late echo.
        expected_delay: In seconds, one value or `[..., ue]`: when each UE's first paths should
            come, within half a symbol. A cyclic shift looks like a delay, so a UE that is far
            from this time is missed, or taken for the port on another shift.
        grid_start_prb: The PRB at which the grid begins, counted from common resource block 0.
        implementation: "xla", "pallas", or "auto" for the kernel that inverts matrices wherever
            it can run.
    """
    check_implementation(implementation)
    received = check_grid(rx_grid)
    sounding = tabulate(srs, grid_start_prb)
    check_one_slot(sounding)
    check_sounding(sounding, count_prbs(received), separable=True)
    num_antennas, _, width = grid_shape(received)[-3:]
    if (size := num_antennas * max(len(sounding.ue_of_ports), 2) * width) > _MAX_GAINS:
        raise ValueError(f"h would hold {size:,} values a slot, over 2**28; pass fewer antennas")
    expected = _check_delay(expected_delay, sounding)
    return _estimate_batch(received, sounding, expected, implementation)


def _check_delay(given: ArrayLike, sounding: Sounding) -> Float32[Array, "... ue"]:
    """Return turns per subcarrier."""
    spacing, num_ues = sounding.forms[0].subcarrier_spacing, len(sounding.forms)
    limit = _MAX_DELAY / spacing
    delay = checks.reals_in("expected_delay", given, -limit, limit, " seconds")
    if delay.shape[-1:] not in ((), (1,), (num_ues,)):
        raise ValueError(
            f"expected_delay must be one value, or end in an axis of the {num_ues} UEs, got shape "
            f"{delay.shape}"
        )
    xp = jnp if checks.is_traced(delay) else np
    return xp.broadcast_to(delay * np.float32(spacing), (*delay.shape[:-1], num_ues))


@functools.partial(jax.jit, static_argnums=3)
def _estimate_batch(
    rx_grid: Array, sounding: Sounding, expected: Array, implementation: Implementation
) -> SrsEstimate:
    return map_batch_axes(
        functools.partial(_estimate, implementation),
        rx_grid=(rx_grid, grid_shape(rx_grid)[:-3]),
        srs=(sounding, sounding.batch_shape),
        expected_delay=(expected, expected.shape[:-1]),
    )


def _estimate(
    implementation: Implementation, rx_grid: Array, sounding: Sounding, expected: Array
) -> SrsEstimate:
    layout, kinds = lay_out(sounding), Kind.all_of(sounding)
    faults = is_in_another_slot(sounding), ~(abs(expected) <= 1.001 * _MAX_DELAY)
    valid = is_valid(sounding, layout, count_prbs(rx_grid), *faults, separable=True)
    is_disturbed = meets_another_sequence(layout)

    def of_kind(kind: Kind) -> tuple[OfPorts, OfUes]:
        own = jax.tree.map(lambda x: _pick(x, kind.ports)[:, : len(kind.hop_of_symbols)], layout)
        homes = _homes(kind, sounding, layout, lax.stop_gradient(expected))
        hopping = any(sounding.forms[ue].hopping for ue in kind.ues)
        despreader = Despreader(rx_grid, own, kind.band.num_pilots, hopping)
        of_ports, of_ues = estimate_kind(kind, despreader, own, homes, implementation)
        is_alone = ~kind.max_over_ports(_pick(is_disturbed, kind.ports))
        return of_ports, of_ues._replace(noise_trusted=of_ues.noise_trusted & is_alone)

    of_ports, of_ues = zip(*map(of_kind, kinds), strict=True)
    by_port = _merge(of_ports, [kind.ports for kind in kinds], axis=1)
    by_ue = _merge(of_ues, [kind.ues for kind in kinds], axis=0)

    def if_valid(values: Array) -> Array:
        return jnp.where(valid, values, jnp.nan)

    return SrsEstimate(
        h=if_valid(by_port.h),
        error_var=if_valid(by_port.error_var),
        sounded=by_port.sounded & valid,
        rsrp=if_valid(by_ue.rsrp),
        noise_var=if_valid(by_ue.noise_var),
        noise_trusted=by_ue.noise_trusted & valid,
        snr_db=if_valid(10 * jnp.log10(by_ue.snr + _LEAST_SNR)),
        delay=if_valid(by_ue.delay / sounding.forms[0].subcarrier_spacing),
        detected=by_ue.detected & valid,
        valid=valid,
    )


@own_numerics
def _homes(kind: Kind, sounding: Sounding, layout: Layout, expected: Array) -> Homes:
    ports, shifts = kind.ports[kind.ports_of_ues], layout.cyclic_shift[:, 0]
    pairs = (
        neighbours(layout)[ports],
        ports[..., None] == np.arange(len(shifts)),
        shifts - shifts[ports, None],
        jnp.broadcast_to(expected[sounding.ue_of_ports], (*ports.shape, len(shifts))),
    )
    find = functools.partial(find_homes, kind.band.comb, sounding.forms[kind.ues[0]].num_shifts)
    of_ues = [*(x.reshape(len(ports), -1) for x in pairs), _pick(expected, kind.ues)]
    return jax.vmap(find)(*of_ues)


def _merge(parts: Sequence[Part], places: list[np.ndarray], axis: int) -> Part:
    """Join the results of the kinds, in the order in which the UEs were listed."""
    order = np.argsort(np.concatenate(places))
    return jax.tree.map(lambda *x: _pick(jnp.concatenate(x, axis), order, axis), *parts)


def _pick(values: Array, index: np.ndarray, axis: int = 0) -> Array:
    is_all = np.array_equal(index, np.arange(values.shape[axis]))
    return values if is_all else values.take(index, axis, mode="clip")
