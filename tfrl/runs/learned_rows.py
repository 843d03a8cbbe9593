"""Keeps the logs that a model learned from with its run, and hands them on to later runs."""

import contextlib
import dataclasses
from typing import Any

from tfrl.agents.base import Agent
from tfrl.errors import UsageError
from tfrl.estimators.learned_rows import LearnedRows
from tfrl.estimators.unseen import LEARNED_LOGS, LearnedLog
from tfrl.logs import Log
from tfrl.origins import origin_of
from tfrl.runs.archive import read_archive, write_archive
from tfrl.runs.datasets import DATASETS
from tfrl.runs.directory import RunDirectory

_FILE = "learned_rows.zip"


def inherit_rows(
    learner: Any, own: RunDirectory | None, parent: RunDirectory | None = None
) -> None:
    """Tells a new `learner` what its weights have learned from.

    They come from its `own` run, or from a `parent` run, or with the model that it was given.
    """
    if not isinstance(learner, Agent):
        return  # Teams and decoders learn from no logs.
    # A model that was trained by hand, or came from a .keras file, knows no rows.
    unknown = [LearnedLog(None)] if learner.model.has_learned else []
    logs = _stored(parent) if parent else LEARNED_LOGS.get(learner.model, unknown)
    LEARNED_LOGS[learner.model] = _stored(own) if own else [LearnedLog(log.rows) for log in logs]


def remember_rows(learner: Any, kind: str, log: Log, held_out: int = 0) -> list[LearnedLog]:
    """Notes that `learner` learns from its run's dataset `kind`. Returns the other such logs."""
    fingerprint, rows = origin_of(learner)[kind]["fingerprint"], None
    # Demonstrations of states alone do not fit the model's actions, and stay unknown.
    with contextlib.suppress(UsageError):
        rows = LearnedRows.of(log, learner.spaces)
    others = [
        other
        for other in LEARNED_LOGS[learner.model]
        if other.fingerprint != fingerprint or (other.rows and other.held_out != held_out)
    ]
    LEARNED_LOGS[learner.model] = [*others, LearnedLog(rows, fingerprint, held_out)]
    return others


def store_rows(learner: Any, directory: RunDirectory) -> None:
    if not isinstance(learner, Agent):
        return
    if (logs := LEARNED_LOGS[learner.model]) or origin_of(learner)["init_from"]:
        write_archive(directory.path / _FILE, {"logs": list(map(dataclasses.asdict, logs))})


def _stored(run: RunDirectory, descendants: tuple[Any, ...] = ()) -> list[LearnedLog]:
    """Without the file, as in an earlier release, a run knows only that there were logs."""
    if (run.path / _FILE).exists():
        logs = read_archive(run.path / _FILE)["logs"]
        return [LearnedLog(**x | {"rows": x["rows"] and LearnedRows(**x["rows"])}) for x in logs]
    if not run.holds_run() or run.path in descendants:
        return [LearnedLog(None)]
    description = run.description(kind=None)
    own = [LearnedLog(None, description[k]["fingerprint"]) for k in DATASETS if k in description]
    parent = description["init_from"]
    inherited = _stored(RunDirectory(parent), (*descendants, run.path)) if parent else []
    return [*(LearnedLog(log.rows) for log in inherited), *own]
