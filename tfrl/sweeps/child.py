"""Calls the pickled function on its standard input, and ends with the parent that sent it."""

import os
import pickle
import signal
import sys
import threading
import time

from tfrl.console import without_tensorflow_noise
from tfrl.errors import UsageError, first_line
from tfrl.programs import cache
from tfrl.runs.exit_status import exit_status

SECONDS_TO_SAVE = 60


def _follow_parent(pipe: int) -> None:
    while os.read(pipe, 1):
        pass
    if os.name == "nt":  # There, `kill` ends a process without calling its handler.
        signal.raise_signal(signal.SIGTERM)
    else:
        os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SECONDS_TO_SAVE)
    os._exit(128 + signal.SIGTERM)


def _work() -> None:
    pickled = pickle.load(sys.stdin.buffer)
    # On Windows, NumPy does not load while another thread waits on standard input.
    pipe = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    threading.Thread(target=_follow_parent, args=[pipe], daemon=True).start()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    cache.turn_on()
    try:
        with without_tensorflow_noise():
            work = pickle.loads(pickled)
    except Exception as error:
        cause = first_line(error)
        raise UsageError(
            f"Your objects cannot be rebuilt in another process ({cause}). In place of a layer, a "
            "model or an environment, give a function that makes it."
        ) from None
    work()


if __name__ == "__main__":
    sys.exit(exit_status(_work))
