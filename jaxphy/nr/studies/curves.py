"""Block error rates and throughputs against SNR, and how far to trust them."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from jaxphy._core import checks
from jaxphy._core.struct import printable

Rates = Float[np.ndarray, "estimator snr ue"]


@printable
@dataclasses.dataclass(frozen=True, eq=False)
class BlerCurves:
    """The result of `simulate_bler`, in NumPy arrays.

    Attributes:
        estimators: The label of each curve: an estimator's name, and with several PUSCHs its own.
        snr_db: The points of the sweep.
        num_slots: How many were simulated, without retransmissions. Each has a block of each UE.
        num_errors: The blocks with a wrong bit or a failed CRC, after their last transmission.
        num_retransmissions: How many were sent a second time, a third, and so on. None without
            HARQ.
        block_size: The bits of a block. 0 or None where a file does not say.
    """

    estimators: tuple[str, ...]
    snr_db: Float[np.ndarray, " snr"]
    num_slots: Int[np.ndarray, "estimator snr"]
    num_errors: Int[np.ndarray, "estimator snr ue"]
    num_retransmissions: Int[np.ndarray, "estimator snr ue retransmission"] | None = None
    block_size: Int[np.ndarray, "estimator ue"] | None = None

    @property
    def bler(self) -> Rates:
        """With HARQ, the residual rate. NaN where nothing has been simulated."""
        return _ratio(self.num_errors, self.num_slots[..., None])

    @property
    def first_bler(self) -> Rates:
        """That of the first transmission."""
        return _ratio(self._failures[..., 0], self.num_slots[..., None])

    @property
    def throughput(self) -> Rates:
        """Blocks delivered for each transmission. Times `block_size`, it is bits in a slot."""
        return _ratio(self.num_slots[..., None] - self.num_errors, self._num_sent)

    def interval(self, confidence: float = 0.95) -> tuple[Rates, Rates]:
        """The lower and upper Clopper–Pearson limits of `bler`."""
        return _limits(self.num_errors, self.num_slots[..., None] - self.num_errors, confidence)

    def throughput_interval(self, confidence: float = 0.95) -> tuple[Rates, Rates]:
        """Likewise for `throughput`.

        A block's transmissions are not independent, so their number is replaced by that of the
        independent ones which would give the same variance (Korn and Graubard's method).
        """
        rate, slots = np.nan_to_num(self.throughput), self.num_slots[..., None]
        failures = self._failures
        delivered = -np.diff(failures, prepend=np.broadcast_to(slots, rate.shape)[..., None])
        tries = np.arange(1, failures.shape[-1] + 1)
        squares = (delivered * (1 - rate[..., None] * tries) ** 2).sum(axis=-1)
        squares += self.num_errors * (rate * tries[-1]) ** 2
        spread = rate * (1 - rate) * self._num_sent.astype(float) ** 2
        # Where all blocks fared alike, the next could still be lost.
        most = np.fmax(self._num_sent, _ratio(spread, (rate * tries[-1]) ** 2 * (tries[-1] > 1)))
        count = np.where(spread > 0, np.fmin(_ratio(spread, squares), most), slots)
        return _limits(rate * count, (1 - rate) * count, confidence)

    @property
    def _failures(self) -> Int[np.ndarray, "estimator snr ue transmission"]:
        """The blocks that are still wrong after each transmission."""
        last = self.num_errors[..., None]
        earlier = self.num_retransmissions
        return last if earlier is None else np.concatenate([earlier, last], axis=-1)

    @property
    def _num_sent(self) -> Int[np.ndarray, "estimator snr ue"]:
        return self.num_slots[..., None] + self._failures[..., :-1].sum(axis=-1)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below, below, np.nan)


def _limits(hits: np.ndarray, misses: np.ndarray, confidence: float) -> tuple[Rates, Rates]:
    from scipy.special import betaincinv

    tail = (1 - checks.static_real("confidence", confidence, 0, 1)) / 2
    return (
        np.where(hits, betaincinv(np.where(hits, hits, 1), misses + 1, tail), 0),
        np.where(misses, betaincinv(hits + 1, np.where(misses, misses, 1), 1 - tail), 1),
    )


def count_transmissions(curves: BlerCurves) -> int:
    return curves._failures.shape[-1]


def check_curves(curves: object, name: str = "curves") -> None:
    checks.instance(name, curves, BlerCurves, "get them from nr.simulate_bler or nr.load_bler")
