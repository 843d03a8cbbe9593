"""Environments in worker processes.

Workers are fresh interpreters: forking is unsafe once TensorFlow runs, and `multiprocessing`'s
spawn would run the user's script, and its TensorFlow import, again.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.envs.access import Query, answers_of_workers
from tfrl.envs.copies import dumps_for_worker
from tfrl.envs.factory import Factory
from tfrl.envs.vector import Envs, StepArrays
from tfrl.envs.worker import WarningInbox
from tfrl.errors import EnvError, GameGivenError, UsageError
from tfrl.machine import usable_cores
from tfrl.spaces.description import Spaces

_SECONDS_TO_EXIT, _SECONDS_TO_SAVE = 2, 60
# Unless there are more cores. Each is a Python of its own, with some 40 MB.
_MAX_WORKERS = 64
WORKERS_VARIABLE = "TFRL_ENV_WORKERS"
_REMEDY = "Use env_backend='sync'."


class SubprocessEnvs(Envs):
    """Gives each environment a process, however few cores there are, up to `_most_workers`.

    So simulators that wait do so together. Threads would be lighter, but many simulators keep
    global state.
    """

    def __init__(self, factory: Factory, num_envs: int, seed: int, encode: Any = None) -> None:
        pickled = dumps_for_worker(factory, "The environment", _REMEDY)
        self._warnings = WarningInbox()
        self.num_envs = num_envs
        self._last_saved: dict[str, Any] = {}
        shares = np.array_split(np.arange(num_envs), min(num_envs, _most_workers()))
        self._rows = [slice(int(share[0]), int(share[-1]) + 1) for share in shares]
        self._workers = [
            # Its own session keeps Ctrl-C away from a worker, so that the parent can still save.
            subprocess.Popen(
                [sys.executable, "-m", "tfrl.envs.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
            for _ in self._rows
        ]
        self._stop = weakref.finalize(self, _stop, self._workers)
        arguments = [
            (sys.path, pickled, r.stop - r.start, seed + r.start, encode) for r in self._rows
        ]
        described, self.wrapper_names = self._ask("make", arguments)[0]
        self.spaces = Spaces.from_dict(described)
        self.arrays = StepArrays(self.spaces, num_envs)
        types = [leaf.dtype for leaf in self.arrays.observation]
        self._gather(self._ask("observe_as", [(types,)] * len(self._workers)))
        self.fresh_seed = seed

    def record_info(self, keys: Sequence[str]) -> None:
        super().record_info(keys)
        self._ask("record_info", [(keys,)] * len(self._workers))

    def step(self, action: Sequence[np.ndarray], active: np.ndarray | None = None) -> None:
        self.fresh_seed = None
        # Bytes, because pickling small arrays takes longer than many a step.
        leaves = [np.asarray(part) for part in action]
        formats = [(leaf.dtype.str, leaf.shape[1:]) for leaf in leaves]
        flags = None if active is None else active.tolist()
        arguments = [
            ([leaf[rows].tobytes() for leaf in leaves], formats, flags and flags[rows])
            for rows in self._rows
        ]
        self._gather(self._ask("step", arguments))

    def serve_each(self, queries: Sequence[Sequence[Query]]) -> list[list[Any]]:
        shares = [(dumps_for_worker(queries[rows], "The value", _REMEDY),) for rows in self._rows]
        return answers_of_workers(self._ask("serve", shares))

    def close(self) -> None:
        self._stop()

    def _reset(self, seed: int) -> None:
        self._gather(self._ask("reset", [(seed + rows.start,) for rows in self._rows]))

    def save_each(self, failed: bool) -> tuple[dict[str, Any], str | None]:
        if not self._stop.alive:
            return self._last_saved, "its workers had ended"
        # A worker that hangs must not keep the learner from being saved.
        deadline = threading.Timer(_SECONDS_TO_SAVE, _kill, [self._workers])
        deadline.start()
        try:
            replies = self._ask("save", [(failed,)] * len(self._workers))
        except EnvError as error:
            return self._last_saved, f"its workers gave no state ({error})"
        finally:
            deadline.cancel()
        self._last_saved = {
            str(rows.start + int(index)): state
            for rows, (states, _) in zip(self._rows, replies, strict=True)
            for index, state in states.items()
        }
        return self._last_saved, next(filter(None, (reason for _, reason in replies)), None)

    def _load_each(self, states: Mapping[str, Any]) -> str | None:
        self._last_saved = dict(states)
        shares = [range(rows.start, rows.stop) for rows in self._rows]
        arguments = [({str(i - own[0]): states[str(i)] for i in own},) for own in shares]
        reasons = self._ask("load", arguments)
        for reason in reasons:
            if isinstance(reason, UsageError):
                raise reason
        return next(filter(None, reasons), None)

    def _gather(self, replies: list[Any]) -> None:
        each_array = zip(*(parts for parts, _ in replies), strict=True)
        for target, parts in zip(self.arrays.all(), each_array, strict=True):
            target[...] = np.frombuffer(b"".join(parts), target.dtype).reshape(target.shape)
        for rows, (_, infos) in zip(self._rows, replies, strict=True):
            for index, info in infos:
                self._add_info(rows.start + index, info)

    def _ask(self, command: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        if not self._stop.alive:
            raise EnvError("These environments are closed.")
        worker: Any
        replies = []
        try:
            for worker, own in zip(self._workers, arguments, strict=True):
                pickle.dump((command, own), worker.stdin)
                worker.stdin.flush()
            for worker in self._workers:
                replies.append(pickle.load(worker.stdout))
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            self.close()
            raise EnvError(
                f"Environment worker {self._workers.index(worker)} died with exit code "
                f"{worker.returncode}. Run with env_backend='sync' to see why."
            ) from None
        except BaseException:
            # Ctrl-C, perhaps because a worker hangs. Its reply can no longer be matched.
            self.close()
            raise
        for succeeded, message, warnings in replies:
            if warnings:
                self._warnings.report(warnings)
            if not succeeded:
                self.close()
                if message == GameGivenError.MESSAGE:
                    raise GameGivenError(message)
                raise EnvError(f"An environment failed in its worker. {message}")
        return [reply for _, reply, _ in replies]


def _most_workers() -> int:
    given = os.environ.get(WORKERS_VARIABLE) or str(max(_MAX_WORKERS, usable_cores()))
    if not given.isdecimal() or not int(given):
        raise UsageError(f"{WORKERS_VARIABLE} must be a whole number of at least 1, got {given!r}.")
    return int(given)


def _kill(workers: list[Any]) -> None:
    for worker in workers:
        worker.kill()


def _stop(workers: list[Any]) -> None:
    for worker in workers:
        with contextlib.suppress(OSError):
            worker.stdin.close()
        worker.stdout.close()
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    for worker in workers:
        try:
            worker.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()
