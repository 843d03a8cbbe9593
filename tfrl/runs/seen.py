"""Keeps with a run the ranges and the sample of the observations that it learned from."""

import logging
from typing import Any

from tfrl.errors import StorageError
from tfrl.runs.archive import read_archive, write_archive
from tfrl.runs.directory import RunDirectory
from tfrl.training.seen import seen_by_policy

_FILE = "seen.zip"


def store_seen(learner: Any, directory: RunDirectory) -> None:
    if policies := seen_by_policy(learner):
        states = {name: seen.state_dict() for name, seen in policies.items()}
        write_archive(directory.path / _FILE, states)


def load_seen(learner: Any, directory: RunDirectory) -> None:
    """Tells the loaded `learner` of a run what it has seen."""
    stored = _stored(directory)
    for name, seen in seen_by_policy(learner).items():
        if name in stored:
            seen.load_state_dict(stored[name])


def inherit_ranges(learner: Any, parent: RunDirectory) -> None:
    """Weights that come from a `parent` run have seen its ranges too."""
    stored = _stored(parent)
    only = next(iter(stored.values())) if len(stored) == 1 else None
    for name, seen in seen_by_policy(learner).items():
        if state := stored.get(name, only):
            seen.load_ranges(state)


def _stored(directory: RunDirectory) -> dict[str, Any]:
    """Nothing for a run of tfrl 0.2. A policy acts without the file, so damage stops no loading."""
    path = directory.path / _FILE
    try:
        return read_archive(path) if path.exists() else {}
    except StorageError as error:
        logging.getLogger("tfrl").warning("%s Exports of this run will have no ranges.", error)
        return {}
