"""Ray workers that are replaced when they fail."""

import dataclasses
import itertools
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tfrl.envs.access import EnvAccess, Query, answers_of_workers
from tfrl.envs.copies import dumps_for_worker
from tfrl.envs.worker import WarningInbox
from tfrl.errors import EnvError
from tfrl.remote.worker import Assignment, Delivery, Failure, Worker

# Until Ray has noticed that a node is lost, a replacement can die with it too.
_MAX_DEATHS, _MAX_ERRORS = 5, 3
_SECONDS_TO_NOTICE, _SECONDS_TO_SAVE, _SECONDS_TO_CLOSE = 60, 20, 2
_log = logging.getLogger("tfrl")


@dataclasses.dataclass
class _Slot:
    """`deaths` count since the last batch, and `errors` since the last finished episode."""

    assignment: Assignment
    actor: Any = None
    deaths: int = 0
    errors: int = 0


class WorkerPool:
    """One worker for each assignment, spread over the nodes.

    Attributes:
        restarts: How many workers have been replaced.
        first_step: Where the run resumed. With `restarts`, it seeds a new worker.
        changes_for: Given a worker's number, what its replacement sets on its environments.
    """

    def __init__(self, ray: Any, assignments: Sequence[Assignment], cpus: float) -> None:
        self.ray = ray
        self.restarts = self.first_step = 0
        self._class = ray.remote(num_cpus=cpus, scheduling_strategy="SPREAD")(Worker)
        self._slots = [_Slot(assignment) for assignment in assignments]
        self.widths = [assignment.num_envs for assignment in assignments]
        self.changes_for: Callable[[int], bytes | None] = lambda worker: None
        self._has_noticed, self._warnings = False, WarningInbox()
        for worker in range(len(self)):
            self._start(worker)

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def life(self) -> tuple[int, int]:
        return self.first_step, self.restarts

    def send(self, worker: int, method: str, *arguments: Any) -> Any:
        """Calls a method of `Worker` without waiting; returns Ray's reference to its result."""
        return self._slots[worker].actor.call.remote(method, *arguments)

    def first_ready(self, references: list[Any]) -> Any:
        """Waits for one of the results; of those that are ready, takes the first in the list."""
        while not (ready := self.ray.wait(references, timeout=_SECONDS_TO_NOTICE)[0]):
            if not self._has_noticed:
                _log.warning(
                    "No worker has answered for %d s. Either the environment is slow, or the "
                    "cluster has no room for worker_cpus. Still waiting.",
                    _SECONDS_TO_NOTICE,
                )
            self._has_noticed = True
        return ready[0]

    def receive(self, worker: int, reference: Any) -> tuple[bool, Any]:
        """Whether the call succeeded, and its result. If not, the worker is now a new one."""
        slot = self._slots[worker]
        try:
            result, warnings = self.ray.get(reference)
        except self.ray.exceptions.RayError as error:
            slot.deaths += 1
            self._replace(worker, slot.deaths, _MAX_DEATHS, _cause_of_death(error))
            return False, None
        self._warnings.report(warnings)
        if isinstance(result, Failure):
            if result.final:
                raise result.final(f"Worker {worker}: {result.message}")
            slot.errors += 1
            self._replace(worker, slot.errors, _MAX_ERRORS, result.message)
            return False, None
        if isinstance(result, Delivery):
            slot.deaths, slot.errors = 0, 0 if result.finished else slot.errors
        return True, result

    def ask_all(self, method: str, arguments: Sequence[tuple[Any, ...]] | None = None) -> list[Any]:
        """Each worker's result, in their order. A replacement is asked again."""
        arguments = arguments or [()] * len(self)
        pending = {self.send(n, method, *arguments[n]): n for n in range(len(self))}
        results = {}
        while pending:
            reference = self.first_ready(list(pending))
            worker = pending.pop(reference)
            succeeded, results[worker] = self.receive(worker, reference)
            if not succeeded:
                pending[self.send(worker, method, *arguments[worker])] = worker
        return [results[worker] for worker in range(len(self))]

    def states(self) -> list[dict[str, Any]] | None:
        """Each worker's state, or `None` if one is dead or hangs: a save must not wait for it."""
        references = [self.send(worker, "state_dict") for worker in range(len(self))]
        try:
            states = [state for state, _ in self.ray.get(references, timeout=_SECONDS_TO_SAVE)]
        except self.ray.exceptions.RayError:
            return None
        return None if any(isinstance(state, Failure) for state in states) else states

    def close(self) -> None:
        closing = [slot.actor.close.remote() for slot in self._slots]
        self.ray.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_CLOSE)
        self._kill([slot.actor for slot in self._slots])

    def _kill(self, actors: list[Any]) -> None:
        # A signal to a whole job also ends a local Ray, and `kill` would wait a minute for it.
        killing = threading.Thread(target=lambda: [*map(self.ray.kill, actors)], daemon=True)
        killing.start()
        killing.join(_SECONDS_TO_CLOSE)

    def _start(self, worker: int) -> None:
        slot = self._slots[worker]
        slot.actor = self._class.remote(slot.assignment, self.life, self.changes_for(worker))

    def _replace(self, worker: int, failures: int, most: int, reason: str) -> None:
        if failures >= most:
            raise EnvError(f"Worker {worker} failed {failures} times in a row: {reason}")
        _log.warning("Replacing worker %d: %s", worker, reason)
        self._kill([self._slots[worker].actor])
        self.restarts += 1
        self._start(worker)


class RemoteEnvs(EnvAccess):
    """The environments of all workers, in their order. A new worker is told what was set."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        ends = list(itertools.accumulate(pool.widths, initial=0))
        self._rows = [range(*pair) for pair in itertools.pairwise(ends)]
        self.num_envs = ends[-1]
        pool.changes_for = self._changes_for

    def serve_each(self, queries: Sequence[Sequence[Query]]) -> list[list[Any]]:
        shares = [[queries[index] for index in rows] for rows in self._rows]
        arguments = [
            (dumps_for_worker(share, "The value", "Set num_workers=0."),) for share in shares
        ]
        return answers_of_workers(self._pool.ask_all("serve", arguments))

    def _changes_for(self, worker: int) -> bytes | None:
        changes = [self.changes_of(index) for index in self._rows[worker]]
        return (
            dumps_for_worker(changes, "The value", "Set num_workers=0.") if any(changes) else None
        )


def _cause_of_death(error: Exception) -> str:
    text = str(error)
    if "ModuleNotFoundError" in text:
        return "it cannot import tfrl. Install the same packages on every node."
    if "OutOfMemory" in type(error).__name__:
        return "its node ran out of memory."
    return f"its process or its node died ({type(error).__name__})."
