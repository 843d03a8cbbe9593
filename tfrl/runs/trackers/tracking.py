"""The callback that feeds a tracker, from a thread, so that no server holds training up."""

import functools
import logging
import queue
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfrl.files import write_text
from tfrl.origins import origin_of
from tfrl.runs.directory import RunDirectory
from tfrl.runs.trackers.clients import CLIENTS
from tfrl.training.callbacks import Callback
from tfrl.training.trainer import Trainer

# After training, a tracker is given up on once a single call to it has taken this long.
PATIENCE_SECONDS = 120.0
_SECTIONS = {"metrics": "train", "evaluations": "evaluation"}
_FILES = ("run.json", "best.npz", "last.npz", "*.csv")


class Tracking(Callback):
    """Sends a run's settings, metrics and evaluations to the tracker `name`, and then its files.

    The tracked run's id is kept in `directory`, for a resumed run to go on with.
    """

    changes_weights, pause_every = False, None

    def __init__(self, name: str, directory: RunDirectory | None) -> None:
        self._name, self._folder = name, directory.path if directory else None
        self._tracker = CLIENTS[name]()

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._outcome, self._calls_made, self._has_warned = "finished", 0, False
        settings = _flat_settings(origin_of(trainer.agent))
        self._sender = threading.Thread(target=self._send, args=(settings,), daemon=True)
        self._sender.start()

    def on_log(self, trainer: Trainer[Any], table: str, row: dict[str, float]) -> None:
        if table in _SECTIONS and self._sender.is_alive():
            step = int(row.pop("step"))
            values = {f"{_SECTIONS[table]}/{name}": float(value) for name, value in row.items()}
            self._calls.put(functools.partial(self._tracker.log, step, values))

    def on_train_error(self, trainer: Trainer[Any], error: BaseException) -> None:
        self._outcome = "failed" if isinstance(error, Exception) else "killed"

    def on_train_end(self, trainer: Trainer[Any]) -> None:
        outcome = "killed" if trainer.interrupted else self._outcome
        files = [f for name in _FILES for f in self._folder.glob(name)] if self._folder else []
        self._calls.put(functools.partial(self._tracker.finish, files, outcome))
        self._calls.put(None)
        made = None
        while self._sender.is_alive() and made != self._calls_made:
            made = self._calls_made
            self._sender.join(PATIENCE_SECONDS)
        if self._sender.is_alive():
            self._warn(f"it gave no answer for {PATIENCE_SECONDS:g} s", "It lacks part of the run.")

    def _send(self, settings: Mapping[str, Any]) -> None:
        try:
            self._start(settings)
        except Exception as error:
            return self._warn(error, "The run goes on without it.")
        for call in iter(self._calls.get, None):
            try:
                call()
            except Exception as error:
                self._warn(error, "The run goes on, and so do attempts to send.")
            else:
                self._calls_made += 1

    def _start(self, settings: Mapping[str, Any]) -> None:
        if self._folder is None:
            self._tracker.start(None, None, settings)
            return
        file = self._folder / f"{self._name}.id"
        earlier = file.read_text(encoding="utf-8-sig").strip() if file.exists() else None
        write_text(file, self._tracker.start(earlier, _run_name(self._folder), settings) + "\n")

    def _warn(self, cause: object, consequence: str) -> None:
        if not self._has_warned:
            message = "The tracker %s failed (%s). %s"
            logging.getLogger("tfrl").warning(message, self._name, cause, consequence)
        self._has_warned = True


def _run_name(folder: Path) -> str:
    is_seed = (folder.parent / "seeds.json").exists()
    return f"{folder.parent.name}/{folder.name}" if is_seed else folder.name


def _flat_settings(description: Mapping[str, Any]) -> dict[str, Any]:
    """A run's description as one level of names, which are those of `train`'s arguments."""
    flat = {name: description[name] for name in ("algorithm", "env", "seed", "steps", "init_from")}
    for kind in ("log", "demos", "text"):
        flat |= description.get(kind, {}).get("reading", {})
    return flat | description["settings"] | description["run"]
