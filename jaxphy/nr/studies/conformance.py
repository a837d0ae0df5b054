"""A receiver against the requirements of TS 38.104."""

import collections
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.struct import printable
from jaxphy.nr.link.estimators import EstimatorChoice, filters_of
from jaxphy.nr.studies.arguments import check_case, check_estimators
from jaxphy.nr.studies.requirements import Requirement, requirements
from jaxphy.nr.studies.search import Search, Target
from jaxphy.nr.studies.study import Study

_MAX_TRANSMISSIONS = 4
_SET_BY_THE_ROW = (
    "num_antennas",
    "subcarrier_spacing",
    "max_transmissions",
    "count",
    "time_domain",
    "interferers",
    "num_errors",
    "resume",
)
_USUAL_MARGIN_DB = 2.0  # where the search starts
_RARE = 0.005
_STUDIES_AHEAD = 2  # These compile while an earlier one runs.


@printable
@dataclasses.dataclass(frozen=True)
class Conformance:
    """How a receiver did on one requirement. SNRs are those of all layers together.

    Attributes:
        requirement: The row.
        measured_db, low_db, high_db: The SNR that reaches its metric, and the 95% interval, as in
            `SnrSearch`.
        num_slots: How many the search took at all its SNRs, not counting retransmissions.
    """

    requirement: Requirement
    measured_db: float
    low_db: float
    high_db: float
    num_slots: int

    @property
    def margin_db(self) -> float:
        """How much less SNR the receiver needs than it is allowed."""
        return self.requirement.snr_db - self.measured_db

    @property
    def verdict(self) -> Literal["pass", "fail", "undecided"]:
        """The last if the required SNR lies within the interval."""
        if self.high_db <= self.requirement.snr_db:
            return "pass"
        return "fail" if self.low_db > self.requirement.snr_db else "undecided"


def check_conformance(
    key: PRNGKeyArray,
    rows: Requirement | Iterable[Requirement] | None = None,
    estimator: EstimatorChoice = "auto",
    *,
    precision_db: float = 0.2,
    max_slots: int | None = None,
    progress: bool = True,
    callback: Callable[[Conformance], Any] | None = None,
    **options: Any,
) -> list[Conformance]:
    """Find the SNR that a receiver needs for each requirement, in the time domain.

    Args:
        key: Draws the slots.
        rows: From `requirements`. None is all of them.
        estimator: One of those that `simulate_bler` takes. `Filters` must be for the rows' spacing.
        precision_db, max_slots, progress: As in `find_snr`.
        callback: Gets each result as it ends. Rows that share a compilation run together.
        options: Keywords of `simulate_bler` that a row leaves open, such as `equalizer`.
    """
    from jaxphy._core.progress import progress_bar

    rows = requirements() if rows is None else rows
    rows = list(rows) if isinstance(rows, Iterable) else [rows]
    if taken := [name for name in _SET_BY_THE_ROW if name in options]:
        raise ValueError(f"a requirement sets {taken[0]}; for other conditions use nr.find_snr")
    named = check_estimators({"estimator": estimator}, None)
    for row in rows:
        checks.instance("each of rows", row, Requirement, "get them from nr.requirements()")
        _check_spacing(row, estimator)
    targets = {row: _target(row, precision_db, max_slots) for row in rows}
    rare = {row.frc for row, target in targets.items() if target.loss < _RARE}
    if rare and max_slots is None and jax.default_backend() == "cpu":
        names = " and ".join(sorted(rare))
        warnings.warn(f"the rare errors of {names} can take hours on a CPU", stacklevel=2)

    def begin(alike: list[Requirement]) -> Study:
        cases = {i: check_case(row.pusch, row.channel, ()) for i, row in enumerate(alike)}
        most = max(targets[row].max_slots for row in alike)
        study = Study(key, cases, named, most, **_conditions(alike[0]), **options)
        study.compile(range(len(alike)))
        return study

    groups, results = collections.defaultdict(list), {}
    for row in targets:
        groups[row.pusch.group.num_prb, row.pusch.uci, *_conditions(row).values()].append(row)
    with progress_bar(checks.flag("progress", progress)) as bar:
        task = bar.add_task("compiling", total=len(targets))
        for alike, study in _ahead(begin, list(groups.values())):
            for curve, row in enumerate(alike):
                name = f"{row.frc}, {row.num_antennas} antennas"
                results[row] = _measure(
                    Search(study, study.curves(np.zeros(0), None), curve, targets[row]),
                    row,
                    lambda _, name=name: bar.update(task, description=name),  # type: ignore[misc]
                )
                bar.advance(task)
                if callback:
                    callback(results[row])
    return [results[row] for row in rows]


def _conditions(row: Requirement) -> dict[str, Any]:
    is_throughput, part = row.metric.startswith("throughput"), row.metric.split("_")[0]
    return {
        "num_antennas": row.num_antennas,
        "subcarrier_spacing": row.subcarrier_spacing,
        "max_transmissions": _MAX_TRANSMISSIONS if is_throughput else 1,
        "count": part if part.startswith("csi") else "data",
        "time_domain": True,
    }


def _target(row: Requirement, precision_db: Any, max_slots: Any) -> Target:
    share = float(row.metric.rpartition("_")[2].rstrip("%")) / 100
    bler, throughput = (None, share) if row.metric.startswith("throughput") else (share, None)
    return Target.checked(bler, throughput, precision_db, max_slots)


def _check_spacing(row: Requirement, estimator: EstimatorChoice) -> None:
    filters = filters_of(estimator)
    if filters and np.any(np.asarray(filters.subcarrier_spacing) != row.subcarrier_spacing):
        raise ValueError(
            f"{row.frc} has a subcarrier spacing of {row.subcarrier_spacing:g} Hz, and the filters "
            f"are for {filters.subcarrier_spacing.tolist()}; choose rows of their spacing"
        )


def _measure(search: Search, row: Requirement, report: Callable[[str], Any]) -> Conformance:
    # A study's SNR is that of one layer.
    layers_db = 10 * math.log10(row.pusch.group.num_layers)
    found = search.run(row.snr_db - layers_db - _USUAL_MARGIN_DB, report)
    measured, low, high = (float(x + layers_db) for x in found)
    return Conformance(row, measured, low, high, int(search.curves.num_slots.sum()))


def _ahead(
    begin: Callable[[list[Requirement]], Study], groups: Sequence[list[Requirement]]
) -> Iterator[tuple[list[Requirement], Study]]:
    begun: collections.deque[tuple[list[Requirement], Study]] = collections.deque()
    for alike in groups:
        begun.append((alike, begin(alike)))
        if len(begun) > _STUDIES_AHEAD:
            yield begun.popleft()
    while begun:
        yield begun.popleft()
