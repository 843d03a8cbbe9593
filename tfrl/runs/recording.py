"""Runs a trainer in a run directory, from its start or from its newest checkpoint."""

import logging
from collections.abc import Mapping
from typing import Any

from tfrl.errors import UsageError
from tfrl.origins import origin_of
from tfrl.runs.directory import RunDirectory
from tfrl.runs.learned_rows import store_rows
from tfrl.runs.plan import Plan
from tfrl.runs.recorder import Recorder
from tfrl.runs.replacing import move_aside
from tfrl.runs.signals import StopOnSignal
from tfrl.training.trainer import Trainer

_log = logging.getLogger("tfrl")


def train_recorded(
    trainer: Trainer[Any], plan: Plan, directory: RunDirectory, resume: bool, overwrite: bool
) -> None:
    """Trains to the end of `plan`. After a signal it saves, and then exits as the signal asks."""
    learner, recorder, signals = trainer.agent, Recorder(directory, plan.run), StopOnSignal()
    # Handlers are put back last of all, so that no signal cuts a save short.
    trainer.callbacks = [signals, *trainer.callbacks, recorder]
    if overwrite and directory.holds_run():
        move_aside(directory.as_given())
    with directory:
        if resume:
            stored = directory.description(kind=None)
            is_restored = restore(trainer, directory)
            if plan.steps < min(trainer.position, stored["steps"]):
                return _report_shorter(trainer, plan, directory)
            _log.info("Resuming %s at step %s.", directory, f"{learner.steps:,}")
            origin_of(learner)["changes"] = _changes(stored, origin_of(learner), learner.steps)
        else:
            directory.require_unused()
        directory.describe(origin_of(learner))
        store_rows(learner, directory)
        if not (resume and is_restored):
            # Weights that came from elsewhere must survive a kill before the first checkpoint.
            recorder.save_checkpoint(trainer)
        trainer.train(steps=plan.steps)
        if "judgement" in origin_of(learner):
            directory.describe(origin_of(learner))
    if signals.signal is not None:
        recorder.report_saved(learner.steps)
        raise signals.exit()


def restore(trainer: Trainer[Any], directory: RunDirectory) -> bool:
    """Loads the newest sound checkpoint. Returns False if the run was killed before its first."""
    state = directory.checkpoints.load_newest()
    if state is None:
        if any(path.suffix in (".npz", ".csv") for path in directory.path.iterdir()):
            raise UsageError(
                f"{directory} has no checkpoint left, and starting it again would overwrite its "
                "results. Start a new run from its weights with init_from."
            )
        return False
    trainer.load_state_dict(state)
    return True


def _report_shorter(trainer: Trainer[Any], plan: Plan, directory: RunDirectory) -> None:
    unit = trainer.collector.unit
    message = f"{unit} is a total, and {directory} has already made {trainer.position:,}."
    if plan.learns_from == "text":
        raise UsageError(message)
    _log.warning("%s Nothing was changed.", message)


def _changes(stored: Mapping[str, Any], now: Mapping[str, Any], step: int) -> list[Any]:
    """The settings that were changed on resuming, this time and earlier."""
    new = [
        {"step": step, "setting": name, "from": old, "to": now["settings"][name]}
        for name, old in stored["settings"].items()
        if now["settings"].get(name, old) != old
    ]
    for change in new:
        _log.warning("From here on, %(setting)s is %(to)s in place of %(from)s.", change)
    return [*stored.get("changes", []), *new]
