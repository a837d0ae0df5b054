"""The search for the SNR at which a link reaches a block error rate or a throughput."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.struct import printable
from jaxphy.nr.channels.interference import Interferer
from jaxphy.nr.channels.senders import ChannelChoice
from jaxphy.nr.studies.arguments import (
    MAX_COUNT,
    Estimators,
    Puschs,
    check_cases,
    check_count,
    check_estimators,
)
from jaxphy.nr.studies.counting import Point, describe, same_snr
from jaxphy.nr.studies.curves import BlerCurves
from jaxphy.nr.studies.study import Study

_LOWEST_DB, _HIGHEST_DB = -48.0, 64.0
_FIRST_STEP_DB, _FINEST_STEP_DB = 2.0, 2**-7
_FIRST_SLOTS, _LEAST_GROWTH, _MOST_GROWTH = 64, 1.25, 8
_FEWEST_ERRORS = 6  # A round aims no lower than to see so many.
_MOST_ERRORS, _LEAST_DEFAULT_SLOTS = 1000, 20_000


@printable
@dataclasses.dataclass(frozen=True, eq=False)
class SnrSearch:
    """The result of `find_snr`, with an entry for each of `curves.estimators` that was searched.

    Attributes:
        snr_db: Where the worst UE reaches the target. It is inf if that is not below 64 dB, and
            NaN if `max_slots` are too few to show so rare an error.
        low, high: The 95% interval.
        curves: Every point that was simulated on the way.
    """

    snr_db: Float[np.ndarray, " estimator"]
    low: Float[np.ndarray, " estimator"]
    high: Float[np.ndarray, " estimator"]
    curves: BlerCurves


class Measured(NamedTuple):
    """A loss or an SNR, with its 95% interval."""

    value: float
    low: float
    high: float


class Target(NamedTuple):
    """A loss is an error rate, or 1 minus a throughput. It falls as the SNR rises."""

    loss: float
    is_throughput: bool
    precision_db: float
    max_slots: int

    @classmethod
    def checked(cls, bler: Any, throughput: Any, precision_db: Any, max_slots: Any) -> "Target":
        if (bler is None) == (throughput is None):
            raise ValueError("give one target, such as bler=0.1 or throughput=0.7")
        name, value = ("throughput", throughput) if bler is None else ("bler", bler)
        value = checks.static_real(f"the target {name}, a fraction,", value, 1e-7, 1 - 1e-7)
        loss = 1 - value if bler is None else value
        enough = max(_LEAST_DEFAULT_SLOTS, round(_MOST_ERRORS / min(loss, 1 - loss)))
        most = check_count("max_slots", min(enough, MAX_COUNT) if max_slots is None else max_slots)
        precision = checks.static_real("precision_db", precision_db, 0.01, 10)
        return cls(loss, bler is None, precision, most)

    def losses(self, curves: BlerCurves, at: Point) -> Measured:
        """The worst UE's, with its limits."""
        if self.is_throughput:
            low, high = curves.throughput_interval()
            return Measured(*(1 - x[at].min() for x in (curves.throughput, high, low)))
        return Measured(*(x[at].max() for x in (curves.bler, *curves.interval())))


def find_snr(
    key: PRNGKeyArray,
    pusch: Puschs,
    channel: ChannelChoice,
    estimators: Estimators = "auto",
    *,
    bler: float | None = None,
    throughput: float | None = None,
    precision_db: float = 0.2,
    max_slots: int | None = None,
    interferers: Interferer | Sequence[Interferer] = (),
    progress: bool = True,
    callback: Callable[[BlerCurves], Any] | None = None,
    resume: BlerCurves | None = None,
    **options: Any,
) -> SnrSearch:
    """Find the SNR at which each PUSCH and estimator reaches a target.

    A few slots at many SNRs find the place, and then ever more go to the SNRs on either side of it.
    Arguments that are not listed are those of `simulate_bler`.

    Args:
        bler: The target block error rate; with HARQ, the residual one.
        throughput: Or the target throughput, as a fraction of the most.
        precision_db: The search ends when the interval reaches no further to either side,
        max_slots: or when a point has this many slots. None allows for 1,000 errors, and 20,000
            slots at least.
        options: Further keywords of `simulate_bler`, such as `max_transmissions`.
    """
    from jaxphy._core.progress import progress_bar

    if "num_errors" in options:
        raise ValueError("a search takes no num_errors; precision_db and max_slots end it")
    target = Target.checked(bler, throughput, precision_db, max_slots)
    cases, named = check_cases(pusch, channel, interferers), check_estimators(estimators, pusch)
    study = Study(key, cases, named, target.max_slots, **options)
    searched, found = range(len(study.labels)), []
    curves = study.curves(np.zeros(0), resume)
    study.compile(searched)
    with progress_bar(checks.flag("progress", progress)) as bar:
        task = bar.add_task("compiling", total=len(searched))
        for curve in searched:
            search = Search(study, curves, curve, target, callback)
            found.append(search.run(0.0, lambda text: bar.update(task, description=text)))
            curves = search.curves
            bar.advance(task)
    snr_db, low, high = np.array(found).T
    return SnrSearch(snr_db, low, high, study.curves(np.sort(curves.snr_db), curves))


@dataclasses.dataclass
class Search:
    """Along one curve. Its SNRs are multiples of a power of two, so that rounds share points."""

    study: Study
    curves: BlerCurves
    curve: int
    target: Target
    callback: Callable[[BlerCurves], Any] | None = None

    def run(self, guess: float, report: Callable[[str], Any]) -> Measured:
        target, step = self.target, _FIRST_STEP_DB
        num_slots = min(_FIRST_SLOTS, target.max_slots)
        while True:
            is_last = num_slots == target.max_slots
            rare = 0 if is_last else _FEWEST_ERRORS / num_slots
            loss = min(max(target.loss, rare), 1 - rare)
            found, is_cliff = _cross(self._measure(num_slots, loss, report), loss, guess, step)
            is_sure = loss == target.loss and num_slots > _FIRST_SLOTS
            if is_sure and math.isinf(found.value) and found.low == found.high:
                return found
            guess = float(np.clip(found.value, _LOWEST_DB, _HIGHEST_DB))
            width, reach = found.high - found.low, math.inf  # as where a floor is near the target
            if math.isfinite(width):
                reach = max(abs(limit - found.value) for limit in found) / target.precision_db
            # Only between points that are close for its slope is a curve straight enough.
            widest = target.precision_db if is_cliff and reach > 1 else 2 * width
            if step > max(widest, _FINEST_STEP_DB):
                step /= 2
                continue
            if loss != target.loss:
                growth = 1.01 * rare / min(target.loss, 1 - target.loss)
            elif is_last or reach <= 1:
                is_seen = num_slots * min(loss, 1 - loss) >= 1
                return found if is_seen else found._replace(value=math.nan)
            else:
                growth = max(_LEAST_GROWTH, 1.1 * reach**2)
            num_slots = min(math.ceil(min(_MOST_GROWTH, growth) * num_slots), target.max_slots)
            # More slots see errors further out, so the points need not stay as close.
            step = max(step, 2 ** math.floor(math.log2(min(4 * target.precision_db, 2 * step))))

    def _measure(
        self, num_slots: int, loss: float, report: Callable[[str], Any]
    ) -> Callable[[float], Measured]:
        # A point that is far too poor need not be known well.
        most = MAX_COUNT if self.target.is_throughput else math.ceil(4 * loss * num_slots) + 16

        def measure(snr_db: float) -> Measured:
            if not same_snr(self.curves.snr_db, snr_db).any():
                self.curves = self.study.curves(np.append(self.curves.snr_db, snr_db), self.curves)
            at = self.curve, int(same_snr(self.curves.snr_db, snr_db).argmax())
            before = self.curves.num_slots[at]
            for _ in self.study.simulate(self.curves, at, most, num_slots):
                report(describe(self.curves, at))
            if self.callback and self.curves.num_slots[at] > before:
                self.callback(copy.deepcopy(self.curves))
            return self.target.losses(self.curves, at)

        return measure


def _cross(
    measure: Callable[[float], Measured], loss: float, guess: float, step: float
) -> tuple[Measured, bool]:
    """Where the loss and each of its limits fall to `loss`, and whether any fell off a cliff."""
    found, is_cliff = [], False
    for which in range(len(Measured._fields)):
        poor, good = _bracket(measure, which, loss, step * round(guess / step), step)
        if math.isinf(poor) or math.isinf(good):
            found.append(poor + good)
            continue
        before, after = measure(poor), measure(good)
        if before.value == 1 or after.value == 0:
            # All or no errors say nothing of where between the two the curve falls.
            found.append(Measured((poor + good) / 2, poor, good)[which])
            is_cliff = True
        else:
            share = math.log(before[which] / loss) / math.log(before[which] / after[which])
            found.append(poor + share * step)
        guess = found[0] if math.isfinite(found[0]) else guess
    return Measured(found[0], min(found), max(found)), is_cliff


def _bracket(
    measure: Callable[[float], Measured], which: int, loss: float, start: float, step: float
) -> tuple[float, float]:
    """Neighbouring SNRs with a loss above `loss` and with one that is not. One may be infinite."""
    starts_poor, last = measure(start)[which] > loss, start
    for snr_db in _ever_further(start, step if starts_poor else -step):
        # With all errors or none, a further SNR would give the same limits.
        if which and measure(last).value == (0 if starts_poor else 1):
            break
        if (measure(snr_db)[which] > loss) != starts_poor:
            poor, good = sorted((last, snr_db))
            while good - poor > step:
                middle = poor + step * ((good - poor) / step // 2)
                poor, good = (middle, good) if measure(middle)[which] > loss else (poor, middle)
            return poor, good
        last = snr_db
    return (last, math.inf) if starts_poor else (-math.inf, last)


def _ever_further(snr_db: float, stride: float) -> Iterator[float]:
    while snr_db < _HIGHEST_DB if stride > 0 else snr_db > _LOWEST_DB:
        snr_db = min(max(snr_db + stride, _LOWEST_DB), _HIGHEST_DB)
        stride *= 2
        yield snr_db
