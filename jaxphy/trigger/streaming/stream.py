"""The vertex trigger, a chunk at a time."""

import dataclasses
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxphy._core import checks
from jaxphy._core.dispatch import Implementation, check_implementation
from jaxphy._core.struct import printable
from jaxphy.trigger.geometry.search import Search, check_search
from jaxphy.trigger.scoring.methods import Cone, Directions, check_method
from jaxphy.trigger.selection.rules import Rules, check_rules
from jaxphy.trigger.selection.triggers import Triggers, pack
from jaxphy.trigger.streaming.backlog import Backlog, Run, admit
from jaxphy.trigger.streaming.pending import PendingSearch
from jaxphy.trigger.streaming.segments import Segmenter
from jaxphy.trigger.streaming.state import Position, Saved, load_state, save_state
from jaxphy.trigger.times import MAX_TIME, check_origin

_MAX_TOLERANCE = 10**12  # ns
_MAX_THREADS = 12


@printable
@dataclasses.dataclass(frozen=True, eq=False)
class StreamTriggers:
    """Triggers in order of time, as NumPy arrays. Add two to join them.

    Attributes:
        time: int64, in ns.
        score: A number of hits.
        vertex: An index into `search.vertices`.
        num_late_hits: The hits that came too late, and were left out.
    """

    time: np.ndarray
    score: np.ndarray
    vertex: np.ndarray
    num_late_hits: int

    def __len__(self) -> int:
        return len(self.time)

    def __add__(self, later: "StreamTriggers") -> "StreamTriggers":
        if not isinstance(later, StreamTriggers):
            return NotImplemented
        return StreamTriggers(
            np.concatenate([self.time, later.time]),
            np.concatenate([self.score, later.score]),
            np.concatenate([self.vertex, later.vertex]),
            self.num_late_hits + later.num_late_hits,
        )

    def __radd__(self, zero: int) -> "StreamTriggers":
        """For `sum`."""
        return self if zero == 0 else NotImplemented

    def as_triggers(self, origin: int = 0) -> Triggers:
        """Convert for `read_out`, beside hits from `as_hits` with the same origin."""
        origin = check_origin(origin)
        time = checks.integers("each time from the origin", self.time - origin, -MAX_TIME, MAX_TIME)
        columns = {"time": time, "score": self.score, "vertex": self.vertex}
        every = jnp.ones(len(self), bool)
        return pack(every, len(self), **{name: jnp.asarray(x) for name, x in columns.items()})


@printable
class Stream:
    """Finds the triggers in a run of any length. They do not depend on how it is cut into chunks.

    Args:
        search: The detector and the vertices.
        rules: One set of thresholds and intervals. None is `Rules()`.
        method: As in `best_vertices`.
        tolerance: How many ns older than an earlier hit a hit may be, in one chunk or across
            chunks. Older ones are left out, counted and warned of. Triggers wait this much longer.
        implementation: As in `best_vertices`.
    """

    def __init__(
        self,
        search: Search,
        rules: Rules | None = None,
        *,
        method: Directions | Cone | None = None,
        tolerance: int = 0,
        implementation: Implementation = "auto",
    ) -> None:
        check_search(search)
        check_implementation(implementation)
        rules, checked_method = check_rules(rules), check_method(method)
        if checks.is_transformed(search, rules, method) or rules.batch_shape:
            raise ValueError("a Stream takes one set of rules, and runs outside jit and vmap")
        tolerance = checks.static_int("tolerance", checks.whole(tolerance), 0, _MAX_TOLERANCE)
        start = Position.at_start(search.bin_width)
        self._search, self._live = search, np.asarray(search.detector.live)
        self._state = Saved(rules, checked_method, tolerance, start, Run.empty())
        self._segmenter = Segmenter(search, rules, checked_method, implementation)
        num_threads = min(os.cpu_count() or 1, _MAX_THREADS)
        self._checkers = ThreadPoolExecutor(num_threads, "jaxphy-check")
        # The devices of a mesh must all get their calls in one order.
        in_parallel = search.mesh is None
        self._searchers = ThreadPoolExecutor(num_threads, "jaxphy-search") if in_parallel else None

    def _shown(self) -> dict[str, object]:
        return {
            "num_hits": self.num_hits,
            "num_late_hits": self.num_late_hits,
            "tolerance": self._state.tolerance,
            "rules": self._state.rules,
        }

    @property
    def num_hits(self) -> int:
        """All the hits pushed so far, late ones included."""
        return self._state.position.num_hits

    @property
    def num_late_hits(self) -> int:
        return self._state.position.num_late_hits

    def push(self, pmt: ArrayLike, time: ArrayLike) -> StreamTriggers:
        """Add hits, and return the triggers that no later hit can change.

        Args:
            pmt: `[hit]`, numbered from 0.
            time: `[hit]`, in ns: integers within ±4e18, or floats within ±9e15.

        Raises:
            ValueError: A PMT is unknown or a time is unusable. The stream is left as it was.
        """
        _, _, tolerance, position, held = self._state
        backlog, newest, num_late = Backlog([held]), position.newest_time, 0
        pieces = admit(pmt, time, self._live, newest, tolerance, self._checkers)
        # The search starts while the rest is being checked. The state changes only at the end.
        with PendingSearch(self._segmenter, self._searchers, position) as pending:
            for run, newest, num_left_out in pieces:
                backlog.add(run)
                num_late += num_left_out
                settled = self._segmenter.first_bin_open_to(newest - tolerance)
                pending.search(backlog, settled, more_follows=True)
            pending.search(backlog, self._segmenter.first_bin_open_to(newest - tolerance))
            rows, position = pending.finish()

        if num_late:
            warnings.warn(
                f"hits more than {tolerance} ns out of order are left out; see num_late_hits, and "
                "sort the hits or raise the Stream's tolerance",
                stacklevel=2,
            )
        position = position._replace(
            newest_time=newest,
            num_hits=position.num_hits + np.size(pmt),
            num_late_hits=position.num_late_hits + num_late,
        )
        held = backlog.merged(self._segmenter.earliest_needed(position.next_bin))
        self._state = self._state._replace(position=position, held=held)
        return self._triggers(rows, num_late)

    def flush(self) -> StreamTriggers:
        """End the run and return its last triggers. The next hit starts a new run, at any time."""
        position = self._state.position
        end = self._segmenter.first_bin_after(position.newest_time)
        with PendingSearch(self._segmenter, self._searchers, position) as pending:
            pending.search(Backlog([self._state.held]), end)
            rows, _ = pending.finish()
        start = Position.at_start(self._search.bin_width)._replace(
            num_hits=position.num_hits, num_late_hits=position.num_late_hits
        )
        self._state = self._state._replace(position=start, held=Run.empty())
        return self._triggers(rows, num_late_hits=0)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings and the state, without the search, to an .npz file."""
        save_state(Path(path), self._state, self._search)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        search: Search,
        *,
        implementation: Implementation = "auto",
    ) -> "Stream":
        """Resume a saved stream. `search` must be like the one that it had."""
        check_search(search)
        saved = load_state(Path(path), search)
        stream = cls(
            search,
            saved.rules,
            method=saved.method,  # type: ignore[arg-type]
            tolerance=saved.tolerance,
            implementation=implementation,
        )
        stream._state = saved
        return stream

    def _triggers(self, rows: np.ndarray, num_late_hits: int) -> StreamTriggers:
        bins, score, vertex = rows
        time = (bins + 1) * self._search.bin_width - self._search.max_flight_time
        return StreamTriggers(time, score.astype(np.int32), vertex.astype(np.int32), num_late_hits)
