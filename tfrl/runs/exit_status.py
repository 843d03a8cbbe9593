"""How the process of a command, a seed or a trial reports, and with which status it ends."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable

from tfrl.console import STDERR, STDOUT
from tfrl.errors import TfrlError

USER_ERROR = 2
_CLOSED_PIPE = 141


def exit_status(work: Callable[[], int | None]) -> int:
    """Does `work`, with tfrl's notices on standard error. A `TfrlError` becomes a short message."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    logger = logging.getLogger("tfrl")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stderr)], False
    logger.setLevel(logging.INFO)
    try:
        return work() or 0
    except TfrlError as error:
        print(f"error: {error}", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        if not _output_is_closed():
            raise
        return _CLOSED_PIPE
    finally:
        if "ale_py" in sys.modules:
            # At exit, the emulator's bindings list whatever was never collected as a leak.
            gc.unfreeze()


def _output_is_closed() -> bool:
    """Whether a reader such as `head` has left. If so, Python's last flush is sent nowhere."""
    is_closed = False
    for descriptor, stream in ((STDOUT, sys.stdout), (STDERR, sys.stderr)):
        try:
            print(file=stream, flush=True)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            is_closed = True
    return is_closed
