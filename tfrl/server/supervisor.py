"""Keeps the process of `tfrl.server.learner` running beside the server."""

import json
import logging
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.errors import UsageError

# In the folder of the run that learns.
JOURNAL, NEWEST_VERSION = "journal", Path("served", "model.tflite")
# A learner that fails at once is tried less and less often.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_STOP_SECONDS = 60
_logger = logging.getLogger("tfrl")


class Supervisor:
    """Starts a learner with these keyword `arguments`, and stops it on leaving `with`.

    The learner also stops when its standard input closes, so it does not outlive a killed server.
    """

    def __init__(self, run_dir: Path, arguments: Mapping[str, Any]) -> None:
        self.export, self.restarts = run_dir / NEWEST_VERSION, 0
        given = json.dumps({"run_dir": str(run_dir), **arguments})
        self._command = [sys.executable, "-m", "tfrl.server.learner", given]
        self._pause = 0.0
        self._due: float | None = None

    def __enter__(self) -> "Supervisor":
        self._start()
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self._process.communicate(timeout=_STOP_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            self._process.kill()
            self._process.wait()

    @property
    def status(self) -> str:
        return "running" if self._process.poll() is None else "restarting"

    def wait_for_first_version(self) -> None:
        while not self.export.exists():
            if self._process.poll() is not None:
                raise UsageError("The learner stopped before it had a version to serve.")
            time.sleep(0.05)

    def keep_running(self) -> None:
        """Call it now and then."""
        if (status := self._process.poll()) is None:
            return
        if self._due is None:
            # Only a learner that found a fault exits by itself. A signal gives a status below 0.
            is_failing = status > 0 and time.monotonic() - self._started < 10 * _LONGEST_PAUSE
            self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE) * is_failing
            self._due = time.monotonic() + self._pause
            message = "The learner stopped with status %d. Serving goes on; it restarts in %g s."
            _logger.warning(message, status, self._pause)
        if time.monotonic() >= self._due:
            self._process.communicate()
            self._start()
            self.restarts += 1

    def _start(self) -> None:
        # In a session of its own, Ctrl-C reaches only the server, which first answers its requests.
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=sys.stderr, start_new_session=True
        )
        self._started, self._due = time.monotonic(), None
