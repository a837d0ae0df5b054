"""Block error rates against SNR, and how far to trust them."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from jaxphy._core import checks
from jaxphy._core.struct import printable


@printable
@dataclasses.dataclass(frozen=True, eq=False)
class BlerCurves:
    """The result of `simulate_bler`, in NumPy arrays.

    Attributes:
        estimators: Their names.
        snr_db: The points of the sweep.
        num_slots: How many were simulated. Each carries one block of each UE.
        num_errors: The blocks with a wrong bit or a failed CRC.
    """

    estimators: tuple[str, ...]
    snr_db: Float[np.ndarray, " snr"]
    num_slots: Int[np.ndarray, "estimator snr"]
    num_errors: Int[np.ndarray, "estimator snr ue"]

    @property
    def bler(self) -> Float[np.ndarray, "estimator snr ue"]:
        """NaN where nothing has been simulated."""
        return self.num_errors / np.where(self.num_slots, self.num_slots, np.nan)[..., None]

    def interval(self, confidence: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper Clopper–Pearson limits of `bler`."""
        from scipy.special import betaincinv

        tail = (1 - checks.static_real("confidence", confidence, 0, 1)) / 2
        wrong, right = self.num_errors, self.num_slots[..., None] - self.num_errors
        return (
            np.where(wrong, betaincinv(np.maximum(wrong, 1), right + 1, tail), 0),
            np.where(right, betaincinv(wrong + 1, np.maximum(right, 1), 1 - tail), 1),
        )


def check_curves(curves: object, name: str = "curves") -> None:
    checks.instance(name, curves, BlerCurves, "get them from nr.simulate_bler or nr.load_bler")
