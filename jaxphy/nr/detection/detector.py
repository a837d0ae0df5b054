"""A slot's LLRs, by the fused kernel, by the stages in XLA, or by functions of the user's."""

import functools
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxphy._core import checks
from jaxphy._core.branches import update_if
from jaxphy._core.dispatch import Implementation, check_implementation, dispatch
from jaxphy.nr.detection.equalizer import Equalized, EqualizerName
from jaxphy.nr.detection.kernel import detect_with_kernel
from jaxphy.nr.detection.plugins import Demapper, Detector, Equalizer, checked_demapper
from jaxphy.nr.detection.scene import Scene
from jaxphy.nr.detection.stages import demap_slot, equalize_slot
from jaxphy.nr.modulation.qam import DemapperName, demap
from jaxphy.nr.modulation.spreading import despread
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.kernel import kernel_obstacle
from jaxphy.nr.slot.parts import Groups


class Methods(NamedTuple):
    equalizer: EqualizerName | Equalizer
    demapper: DemapperName | Demapper
    detector: Detector | None
    implementation: Implementation

    @property
    def are_ours(self) -> bool:
        return not any(map(callable, self))

    @property
    def demap(self) -> Demapper:
        if callable(self.demapper):
            return checked_demapper(self.demapper)
        return functools.partial(demap, method=self.demapper)

    @property
    def narrow_type(self) -> DTypeLike:
        """Of LLRs that only the decoder reads, which cuts them to bfloat16 in any case."""
        has_kernel = self.implementation == "pallas" or jax.default_backend() != "cpu"
        return jnp.bfloat16 if has_kernel and self.implementation != "xla" else jnp.float32


def check_methods(equalizer: Any, demapper: Any, detector: Any, implementation: Any) -> Methods:
    check_implementation(implementation)
    if not callable(equalizer):
        checks.choice("equalizer", equalizer, get_args(EqualizerName))
    if not callable(demapper):
        checks.choice("demapper", demapper, get_args(DemapperName))
    if detector is not None and not callable(detector):
        raise ValueError(f"detector must be a function or None, got {detector!r}")
    if detector is not None and (equalizer, demapper) != ("mmse", "exact"):
        raise ValueError(
            "a detector equalises and demaps, so pass no equalizer or demapper with it"
        )
    return Methods(equalizer, demapper, detector, implementation)


def detect(
    slot: Slot,
    scene: Scene,
    codewords: Codewords,
    methods: Methods,
    dtype: DTypeLike,
    into: Array | None = None,
) -> Float[Array, " coded_bit"]:
    """With the methods that have names, for a schedule or a group without transform precoding.

    `into` has the LLRs of the code words' other pieces.
    """

    def by_stages(slot: Slot, scene: Scene, codewords: Codewords, into: Any) -> Array:
        blank = jnp.zeros(codewords.length, dtype) if into is None else into
        return _by_stages(
            blank, slot, scene, codewords, None, methods._replace(implementation="xla")
        )

    def fused(slot: Slot, scene: Scene, codewords: Codewords, into: Any) -> Array:
        choices = {"zero_forcing": methods.equalizer == "zf", "exact": methods.demapper == "exact"}
        llr = detect_with_kernel(slot, scene, codewords, into, **choices, dtype=dtype)
        if not slot.may_precode:
            return llr
        precoded = slot.rows.transform_precoding == 1
        add = functools.partial(_by_stages, methods=methods)
        return update_if(precoded.any(), add, llr, slot, scene, codewords, precoded)

    obstacle = kernel_obstacle(slot, scene.channel.h, scene.rx_grid, *scene.rejection or ())
    return dispatch(
        methods.implementation,
        slot,
        scene,
        codewords,
        into,
        xla=by_stages,
        kernel=fused,
        obstacle=obstacle,
    )


def equalize_data(slot: Slot, scene: Scene, methods: Methods, where: Groups = None) -> Equalized:
    """On the grid, and before any inverse DFT."""
    zero_forcing, way = methods.equalizer == "zf", methods.implementation
    return equalize_slot(slot, scene, where, zero_forcing=zero_forcing, implementation=way)


def _by_stages(
    llr: Array, slot: Slot, scene: Scene, codewords: Codewords, where: Groups, methods: Methods
) -> Array:
    equalized = equalize_data(slot, scene, methods, where)
    data = Equalized(*despread(slot, equalized.symbols, equalized.noise_var))
    return demap_slot(slot, codewords, data, where, llr, demap=methods.demap)
