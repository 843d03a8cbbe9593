"""The callback that feeds a tracker, from a thread, so that no server holds training up."""

import contextlib
import functools
import json
import logging
import queue
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import filelock

from tfrl.files import write_text
from tfrl.origins import origin_of
from tfrl.runs.datasets import DATASETS
from tfrl.runs.directory import RunDirectory
from tfrl.runs.json_values import Absent, to_json
from tfrl.runs.records import read_record
from tfrl.runs.trackers.clients import CLIENTS, SWEEP_MEMBER
from tfrl.training.callbacks import Callback
from tfrl.training.trainer import Trainer

# After training, a tracker is given up on once a single call to it has taken this long.
PATIENCE_SECONDS = 120.0
_SECTIONS = {"metrics": "train", "evaluations": "evaluation"}
_FILES = ("best.npz", "last.npz", "*.csv")


class Tracking(Callback):
    """Sends a run's settings, metrics and evaluations to the tracker `name`, and then its files.

    The tracked run's id is kept in `directory`, for a resumed run to go on with.
    """

    changes_weights, pause_every = False, None

    def __init__(self, name: str, directory: RunDirectory | None) -> None:
        self._name, self._folder = name, directory.path if directory else None
        self._tracker, self._member = CLIENTS[name](), SWEEP_MEMBER.get()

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
        self._calls.put(functools.partial(self._finish, outcome))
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
        file = self._folder and self._folder / f"{self._name}.id"
        earlier = file.read_text(encoding="utf-8-sig").strip() if file and file.exists() else None
        name = self._folder.name if self._folder else None
        with contextlib.ExitStack() as turn:
            if member := self._member:
                name = f"{member.parent.name}/{member.name}"
                # The first run to start creates the store and the experiment, so they take turns.
                turn.enter_context(filelock.FileLock(member.parent / f".{self._name}.lock"))
            run_id = self._tracker.start(earlier, None if earlier else name, settings)
        if file:
            write_text(file, run_id + "\n")

    def _finish(self, outcome: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            files = []
            if self._folder and (self._folder / "run.json").exists():
                description = read_record(self._folder / "run.json")
                description["run"]["env_kwargs"] = _withheld(description["run"])
                write_text(Path(scratch, "run.json"), json.dumps(description, indent=2) + "\n")
                files = [Path(scratch, "run.json")]
                files += [file for name in _FILES for file in self._folder.glob(name)]
            self._tracker.finish(files, outcome)

    def _warn(self, cause: object, consequence: str) -> None:
        if not self._has_warned:
            message = "The tracker %s failed (%s). %s"
            logging.getLogger("tfrl").warning(message, self._name, cause, consequence)
        self._has_warned = True


def _withheld(run: Mapping[str, Any]) -> dict[str, Any]:
    """`env_kwargs` may hold a password. Whoever uses a downloaded run is asked for their values."""
    return dict.fromkeys(run.get("env_kwargs", ()), to_json(Absent("private")))


def _flat_settings(description: Mapping[str, Any]) -> dict[str, Any]:
    """A run's description as one level of names, which are those of `train`'s arguments."""
    flat = {name: description[name] for name in ("algorithm", "env", "seed", "steps", "init_from")}
    for kind in DATASETS:
        flat |= description.get(kind, {}).get("reading", {})
    flat |= description["settings"] | description["run"]
    return {name: value for name, value in flat.items() if name != "env_kwargs"}
