"""The process of `tfrl serve --learn`: it learns from the journal, and publishes versions."""

import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from tfrl.runs.directory import RunDirectory
from tfrl.runs.exit_status import exit_status
from tfrl.runs.startup import load_tensorflow
from tfrl.server.supervisor import JOURNAL, NEWEST_VERSION


def learn(run_dir: str, publish_seconds: float, **arguments: Any) -> None:
    """`arguments` are those of `learn_from_journal`."""
    publishers: list[Any] = []
    threading.Thread(target=_stop_with_server, args=[publishers], daemon=True).start()
    load_tensorflow()
    from tfrl.online.learner import learn_from_journal
    from tfrl.server.publisher import Publisher

    if RunDirectory(run_dir).holds_run():
        arguments.pop("init_from", None)
    publisher = Publisher(Path(run_dir, NEWEST_VERSION), publish_seconds)
    publishers.append(publisher)
    learn_from_journal(
        run_dir,
        journal=Path(run_dir, JOURNAL),
        stop=threading.Event(),
        callbacks=[publisher],
        on_idle=publisher.publish_if_due,
        **arguments,
    )


def _stop_with_server(publishers: list[Any]) -> None:
    """Once the server's end of standard input closes. What is unread stays in the journal."""
    os.read(sys.stdin.fileno(), 1)
    if publishers and publishers[0].trainer:
        publishers[0].trainer.stop("the server stopped", interrupt=True)
    else:
        signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(exit_status(lambda: learn(**json.loads(sys.argv[1]))))
