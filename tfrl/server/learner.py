"""The process of `tfrl serve --learn`: it learns from the journal, and publishes versions."""

import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from tfrl.runs.directory import RunDirectory
from tfrl.runs.startup import exit_status, load_tensorflow
from tfrl.server.supervisor import JOURNAL, NEWEST_VERSION


def learn(run_dir: str, publish_seconds: float, **arguments: Any) -> None:
    """`arguments` are those of `learn_from_journal`."""
    threading.Thread(target=_stop_with_server, daemon=True).start()
    load_tensorflow()
    from tfrl.online.learner import learn_from_journal
    from tfrl.server.publisher import Publisher

    if RunDirectory(run_dir).holds_run():
        arguments.pop("init_from", None)
    publisher = Publisher(Path(run_dir, NEWEST_VERSION), publish_seconds)
    learn_from_journal(
        run_dir,
        journal=Path(run_dir, JOURNAL),
        stop=threading.Event(),
        callbacks=[publisher],
        on_idle=publisher.publish_if_due,
        **arguments,
    )


def _stop_with_server() -> None:
    """Once the server's end of standard input closes. The signal ends a run with a checkpoint."""
    os.read(sys.stdin.fileno(), 1)
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(exit_status(lambda: learn(**json.loads(sys.argv[1]))))
