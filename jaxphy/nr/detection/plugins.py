"""An equaliser, a demapper or a detector of the user's, in the place of ours.

Each is called for one slot, under `vmap` if there is a batch. One UE group comes as its whole
allocation. A schedule comes with a leading axis of PRBs, each a grid of 12 subcarriers.
"""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Complex64, Float32

from jaxphy._core import checks
from jaxphy.nr.detection.equalizer import Equalized
from jaxphy.nr.detection.scene import Scene
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.parts import Part, by_prb, widen


class Equalizer(Protocol):
    """Like `equalize`. It returns an `Equalized`, or a pair `(symbols, noise_var)`."""

    def __call__(
        self, rx_grid: Array, h: Array, noise_var: Array, /, *, error_var: Array, covariance: Array
    ) -> Equalized | tuple[Array, Array]: ...


class Demapper(Protocol):
    """Like `demap`: from `[..., n]` symbols to `[..., n * modulation_order]` LLRs."""

    def __call__(self, symbols: Array, noise_var: Array, modulation_order: int, /) -> Array: ...


class Detector(Protocol):
    """An equaliser and a demapper in one, such as a neural receiver.

    It also gets each layer's `modulation_order`, as an array `[..., layer]`. It returns LLRs
    `[..., layer, 14, subcarrier, bit]`, of which each layer's first so many bits are used. With
    transform precoding they are those of the symbols before the DFT.
    """

    def __call__(
        self,
        rx_grid: Array,
        h: Array,
        noise_var: Array,
        /,
        *,
        error_var: Array,
        covariance: Array,
        modulation_order: Array,
    ) -> Array: ...


class Arguments(NamedTuple):
    """Those of `equalize`."""

    part: Part
    positional: tuple[Array, Array, Array]
    keywords: dict[str, Array]

    @classmethod
    def of(
        cls, part: Part, scene: Scene, covariance: Complex64[Array, "antenna antenna prb"]
    ) -> "Arguments":
        grids = (
            part.read(scene.rx_grid),
            scene.channel.on(part),
            scene.channel.errors.on(part)[None],
        )
        noise_var, matrices = scene.noise_var[0], jnp.moveaxis(covariance, -1, 0)
        if not part.slot.group:
            # A PRB that no group holds is silent, with a noise that is safe to divide by.
            own = (jnp.where(widen(part.used), x, 0) for x in grids)
            grids = tuple(jnp.moveaxis(by_prb(x), -2, 0) for x in own)  # type: ignore[assignment]
            noise_var = jnp.where(part.used, part.of_prbs(scene.noise_var), 1)
            identity = jnp.eye(len(covariance), dtype=jnp.complex64)
            matrices = jnp.where(part.used[:, None, None], matrices, identity)[:, None]
        return cls(part, (*grids[:2], noise_var), {"error_var": grids[2], "covariance": matrices})

    @property
    def _shape(self) -> tuple[int, ...]:
        """That of `h` without its antennas."""
        shape = self.positional[1].shape
        return shape[:-4] + shape[-3:]

    def equalize(self, equalizer: Equalizer) -> Equalized:
        result: Any = equalizer(*self.positional, **self.keywords)
        pair = (result.symbols, result.noise_var) if hasattr(result, "symbols") else result
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(
                "an equalizer must return an Equalized or a pair (symbols, noise_var), got "
                f"{type(result).__name__}"
            )
        symbols, noise_var = _check_equalized(
            pair[0], pair[1], self._shape, "the equalizer's symbols"
        )
        return Equalized(self._joined(symbols), self._joined(noise_var))

    def detect(self, detector: Detector, codewords: Codewords) -> Float32[Array, "layer 14 _ bit"]:
        part, orders, width = self.part, codewords.modulation_order, max(codewords.orders)
        orders = orders[0] if part.slot.group else part.of_prbs(orders)
        llr = detector(*self.positional, **self.keywords, modulation_order=orders)
        llr = checks.array("the detector's LLRs", llr, "iuf").astype(jnp.float32)
        least = width if part.slot.group else 1
        if llr.shape[:-1] != self._shape or llr.shape[-1] < least:
            raise ValueError(
                f"a detector must return LLRs of shape {(*self._shape, width)}, the last axis "
                f"being the bits of a symbol, got {llr.shape}"
            )
        bits = jnp.stack([self._joined(x) for x in jnp.unstack(llr[..., :width], axis=-1)], axis=-1)
        # A UE whose modulation the detector does not serve must fail, and not be guessed.
        return jnp.pad(bits, [(0, 0)] * 3 + [(0, width - bits.shape[-1])], constant_values=jnp.nan)

    def _joined(self, values: Array) -> Array:
        if self.part.slot.group:
            return values
        return jnp.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], -1)


def _check_equalized(
    symbols: Any, noise_var: Any, shape: tuple[int, ...], name: str
) -> tuple[Array, Array]:
    symbols, noise_var = checks.array(name, symbols), checks.variances("noise_var", noise_var)
    if symbols.shape != shape or not checks.broadcasts_to(noise_var.shape, shape):
        raise ValueError(
            f"{name} must have the shape {shape}, which ends in [layer, symbol, subcarrier], and "
            f"their noise_var must broadcast to that, got {symbols.shape} and {noise_var.shape}"
        )
    return jnp.asarray(symbols, jnp.complex64), jnp.broadcast_to(noise_var, shape)


def checked_demapper(demapper: Demapper) -> Demapper:
    def demap(symbols: Array, noise_var: Array, order: int, /) -> Array:
        llr = checks.array("the demapper's LLRs", demapper(symbols, noise_var, order), "iuf")
        if llr.shape != (wanted := (*symbols.shape[:-1], symbols.shape[-1] * order)):
            raise ValueError(
                f"for symbols of shape {symbols.shape} and order {order}, a demapper must return "
                f"LLRs of shape {wanted}, got {llr.shape}"
            )
        return jnp.asarray(llr, jnp.float32)

    return demap
