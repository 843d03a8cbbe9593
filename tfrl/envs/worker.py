"""A process that steps some environments for its parent, over its standard input and output."""

import logging
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from typing import Any

from tfrl.errors import TfrlError, UsageError

_SECONDS_BETWEEN_CHECKS = 1


class WarningOutbox(logging.Handler):
    """In a worker: keeps tfrl's warnings until they are taken."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._messages: list[str] = []
        logging.getLogger("tfrl").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append(record.getMessage())

    def take(self) -> list[str]:
        messages, self._messages = self._messages, []
        return messages


class WarningInbox:
    """Logs what workers send, once however many of them say it."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def report(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._seen:
                self._seen.add(message)
                logging.getLogger("tfrl").warning("%s", message)


class _Worker:
    """Its public methods are the commands. They import late, once signals are handled."""

    envs: Any = None

    def make(self, path: list[str], factory: bytes, count: int, seed: int, encode: Any) -> Any:
        from tfrl.envs.in_process import InProcessEnvs
        from tfrl.envs.wrappers import check_wrappers

        sys.path[:] = path
        make = pickle.loads(factory)
        self.envs = InProcessEnvs([make() for _ in range(count)], seed, encode, make.constructor)
        check_wrappers(self.envs.envs[0], self.envs)
        return self.envs.spaces.to_dict(), self.envs.wrapper_names

    def observe_as(self, types: list[Any]) -> Any:
        """The parent's types for the observation. Its own first one may have suggested others."""
        self._types = types * 2
        return self._results()

    def reset(self, seed: int) -> Any:
        self.envs.fresh_seed = None
        self.envs.reset(seed)
        return self._results()

    def record_info(self, keys: Any) -> None:
        self.envs.record_info(keys)

    def step(self, action: list[bytes], formats: list[Any], active: list[bool] | None) -> Any:
        import numpy as np

        pairs = zip(action, formats, strict=True)
        leaves = [np.frombuffer(raw, dtype).reshape(-1, *shape) for raw, (dtype, shape) in pairs]
        self.envs.step(leaves, active)
        return self._results()

    def save(self, failed: bool) -> Any:
        return self.envs.save_each(failed)

    def load(self, states: Any) -> Any:
        try:
            return self.envs.try_to_load_each(states)
        except UsageError as question:
            return question

    def serve(self, queries: bytes) -> Any:
        from tfrl.envs.access import serve_in_worker

        return serve_in_worker(self.envs, pickle.loads(queries))

    def _results(self) -> Any:
        arrays = self.envs.arrays.all()
        for index, dtype in enumerate(self._types):
            arrays[index] = arrays[index].astype(dtype, copy=False)
        return [array.tobytes() for array in arrays], self.envs.take_infos()


def _live_as_long_as_the_parent() -> None:
    """A scheduler signals every process of a job, and the parent needs its workers to save."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            # Not SIG_IGN, which a simulator that the environment starts would inherit.
            signal.signal(getattr(signal, name), lambda *_: None)
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
        # Unless its environment hangs, the worker ends by itself meanwhile.
        time.sleep(_SECONDS_BETWEEN_CHECKS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    _live_as_long_as_the_parent()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What environments print must not end up among the replies.
    os.dup2(2, 1)
    worker, warnings = _Worker(), WarningOutbox()
    reply: tuple[bool, Any]
    while True:
        try:
            command, arguments = pickle.load(requests)
        except (EOFError, pickle.UnpicklingError):
            break
        try:
            reply = (True, getattr(worker, command)(*arguments))
        except TfrlError as error:
            reply = (False, str(error))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            reply = (False, f"{type(error).__name__}: {error} ({frame.filename}:{frame.lineno})")
        try:
            pickle.dump((*reply, warnings.take()), replies)
            replies.flush()
        except BrokenPipeError:
            break
    if worker.envs is not None:
        worker.envs.close()


if __name__ == "__main__":
    main()
