"""Which programs a batch of slots passes through, for a PUSCH and an estimator."""

import functools
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jaxphy._core import meshes
from jaxphy.nr.link.estimators import TRUE_CHANNEL, EstimatorChoice, is_named
from jaxphy.nr.slot.pusch import Pusch
from jaxphy.nr.studies.air import Lanes, Surroundings
from jaxphy.nr.studies.fixed_modem import FixedModem
from jaxphy.nr.studies.modem import Receiver
from jaxphy.nr.studies.programs import Program
from jaxphy.nr.studies.scheduled_modem import ScheduledModem, serves_schedules

# It takes a stage's name, its function and its arguments, and gives the results or their shapes.
Run = Callable[..., Any]


class Case(NamedTuple):
    pusch: Pusch
    surroundings: Surroundings


class Pipelines:
    """Cases and estimators share every program that they can."""

    def __init__(
        self,
        key: PRNGKeyArray,
        receiver: Receiver,
        cases: Sequence[Case],
        estimators: Sequence[EstimatorChoice],
        batch_size: int,
        mesh: Mesh | None,
    ) -> None:
        self._key, self._air, self._cases, self._estimators = key, receiver.air, cases, estimators
        self.batch_size, self._mesh = batch_size, mesh
        self._programs: dict[Hashable, Program] = {}
        self._fixed = [FixedModem(receiver, case.pusch, len(estimators) > 1) for case in cases]
        self._scheduled = (
            ScheduledModem(receiver, [x.pusch for x in cases]) if len(cases) > 1 else None
        )
        self._grants = self._scheduled and [self._scheduled.grant(x.pusch) for x in cases]

    def compile(self, case: int, estimator: int, threads: Executor) -> None:
        def shapes(name: Hashable, function: Callable[..., Any], *arguments: Any) -> Any:
            if name not in self._programs:
                where = self._mesh, self.batch_size, threads
                self._programs[name] = Program(function, arguments, *where)
            return self._programs[name].shapes

        lanes = Lanes(*np.zeros((2, self.batch_size), np.int32))
        memory = jax.eval_shape(lambda: self._modem(case, estimator).blank(self.batch_size))
        self._pass(shapes, case, estimator, np.float32(0), lanes, memory)

    def blank(self, case: int, estimator: int) -> Any:
        """The soft buffers, if there are any."""
        make = functools.partial(self._modem(case, estimator).blank, self.batch_size)
        if not self._mesh:
            return make()
        return meshes.place(jax.device_get(make()), self._mesh, meshes.split(self._mesh))

    def run(
        self, case: int, estimator: int, snr_db: float, lanes: Lanes, memory: Any
    ) -> tuple[np.ndarray, Any]:
        """Which blocks are wrong, `[lane, ue]`, and the new soft buffers."""

        def results(name: Hashable, _: Any, *arguments: Any) -> Any:
            return self._programs[name](*arguments)

        wrong, memory = self._pass(results, case, estimator, np.float32(snr_db), lanes, memory)
        return np.asarray(meshes.replicate(wrong, self._mesh) if self._mesh else wrong), memory

    def _modem(self, case: int, estimator: int) -> FixedModem | ScheduledModem:
        is_served = serves_schedules(self._estimators[estimator])
        return self._scheduled if self._scheduled and is_served else self._fixed[case]

    def _pass(
        self, run: Run, case: int, estimator: int, snr_db: Any, lanes: Any, memory: Any
    ) -> Any:
        modem, chosen, key = self._modem(case, estimator), self._estimators[estimator], self._key

        def through_air(sent: Any) -> tuple[Any, Any]:
            around = self._cases[case].surroundings
            name = (
                "air",
                jax.tree.structure(around),
                sent.shape,
                *map(np.shape, jax.tree.leaves(around)),
            )
            rx_grid, h = run(name, self._air, (key, snr_db, around), lanes, None, sent)
            return rx_grid, h if is_named(chosen, TRUE_CHANNEL) else None

        if isinstance(modem, ScheduledModem):
            assert self._grants
            grant, receive = self._grants[case], functools.partial(modem.receive, chosen)
            payload, sent = run("send", modem.send, (key, grant), lanes, None)
            rx_grid, h = through_air(sent)
            name = "receive", estimator, np.shape(h)
            return run(name, receive, (snr_db, grant), lanes, memory, payload, rx_grid, h)
        payload, sent = run(("send", case), modem.send, key, lanes, None)
        rx_grid, h = through_air(sent)
        sounded = run(("sound", case), modem.sound, None, None, None, rx_grid)
        hear = functools.partial(modem.hear, chosen)
        heard = run(("hear", case, estimator), hear, snr_db, None, None, sounded, rx_grid, h)
        return run(("decode", case), modem.decode, None, lanes, memory, heard, payload)
