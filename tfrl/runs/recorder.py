"""The callback that keeps a run directory up to date."""

import json
import logging
import shlex
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.configs.run import RunConfig
from tfrl.errors import DivergedError, StorageError
from tfrl.files import write_text
from tfrl.formats import FORMAT_VERSION
from tfrl.runs.directory import RunDirectory
from tfrl.runs.metrics import RunLog
from tfrl.runs.seen import store_seen
from tfrl.training.callbacks import Callback
from tfrl.training.evaluation import EvaluationResult
from tfrl.training.trainer import Trainer

_SECONDS_PER_FLUSH = 2.0
_log = logging.getLogger("tfrl")


class Recorder(Callback):
    """Writes logs, policies and checkpoints. If training fails, it saves a healthy learner."""

    changes_weights, state_name = False, "recording"
    # `_flush` writes them in bulk, and also those that the file has lost.
    logs_episodes = False

    def __init__(self, directory: RunDirectory, config: RunConfig) -> None:
        self._directory, self._config = directory, config
        self.pause_every = config.checkpoint_every
        self._rows: dict[str, int] = {}

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        rows = self._rows | {"episodes": len(trainer.episodes)}
        self._tables = RunLog(self._directory.path, trainer.agent.steps, rows, trainer.seconds)
        self._flushed = self._saved_seconds = trainer.seconds
        self._saved = self._moment(trainer)
        if trainer.agent.steps:
            # A killed process may have stored policies from after its last checkpoint, or none.
            self._save_best(trainer)
            self._save_last(trainer)

    def on_log(self, trainer: Trainer[Any], table: str, row: dict[str, float]) -> None:
        self._tables.add(table, row)

    def on_evaluation(self, trainer: Trainer[Any], result: EvaluationResult) -> None:
        if trainer.best_step == trainer.agent.steps:
            self._save_best(trainer)
        if result.samples:
            self._directory.require_in_place()
            lines = (json.dumps(x, ensure_ascii=False, default=str) + "\n" for x in result.samples)
            file = self._directory.path / "samples" / f"{trainer.position:06d}.jsonl"
            write_text(file, "".join(lines).encode(errors="replace").decode())

    def on_settled(self, trainer: Trainer[Any], metrics: dict[str, float]) -> None:
        is_overdue = trainer.seconds > self._saved_seconds + self._config.checkpoint_seconds
        if trainer.is_due(self._config.checkpoint_every) or (is_overdue and not trainer.activity):
            self._checkpoint(trainer)
        elif trainer.seconds > self._flushed + _SECONDS_PER_FLUSH:
            self._flush(trainer)

    def on_train_finished(self, trainer: Trainer[Any]) -> None:
        if self._saved != self._moment(trainer):
            self._checkpoint(trainer)

    def on_train_error(self, trainer: Trainer[Any], error: BaseException) -> None:
        step = trainer.agent.steps
        if isinstance(error, DivergedError):
            self._directory.checkpoints.set_aside_diverged(step)
        elif trainer.activity != "updating" and self._saved != self._moment(trainer):
            try:
                self._checkpoint(trainer)
            except Exception as failure:  # The first error is the one to raise.
                if not isinstance(error, StorageError):
                    _log.warning("The run could not be saved at step %s: %s", f"{step:,}", failure)
            else:
                self.report_saved(step)

    def on_train_end(self, trainer: Trainer[Any]) -> None:
        self._flush(trainer)
        self._tables.close()

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self._rows}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rows = state["rows"]

    def save_checkpoint(self, trainer: Trainer[Any]) -> None:
        state = trainer.state_dict() | {"format_version": FORMAT_VERSION}
        self._directory.checkpoints.save(trainer.agent.steps, state, self._config.keep_checkpoints)

    def report_saved(self, step: int) -> None:
        """Names the folder too, since a command may have chosen it."""
        folder = shlex.quote(f"--run_dir={self._directory}")
        _log.warning("Saved at step %s. Go on with --resume %s.", f"{step:,}", folder)

    def _moment(self, trainer: Trainer[Any]) -> tuple[Any, ...]:
        return trainer.agent.steps, len(trainer.evaluations), self._tables.rows["metrics"]

    def _flush(self, trainer: Trainer[Any], durable: bool = False) -> None:
        self._directory.require_in_place()
        self._tables.add_episodes(trainer.episodes.columns(self._tables.rows["episodes"]))
        self._flushed = trainer.seconds
        self._tables.flush(durable=durable)

    def _checkpoint(self, trainer: Trainer[Any]) -> None:
        if not all(np.isfinite(array).all() for array in _floats(trainer.agent.policy_state())):
            raise DivergedError(
                f"The weights are not finite at step {trainer.agent.steps:,}, and were not saved. "
                "Resume with a lower learning_rate."
            )
        # Logs first: a checkpoint must never be ahead of them.
        self._flush(trainer, durable=True)
        self._rows = dict(self._tables.rows)
        self.save_checkpoint(trainer)
        self._save_last(trainer)
        self._saved, self._saved_seconds = self._moment(trainer), trainer.seconds

    def _save_best(self, trainer: Trainer[Any]) -> None:
        if trainer.best_weights is not None:
            self._directory.require_in_place()
            self._directory.save_policy("best", trainer.best_weights, trainer.best_step)
            store_seen(trainer.agent, self._directory)

    def _save_last(self, trainer: Trainer[Any]) -> None:
        self._directory.save_policy("last", trainer.agent.policy_state(), trainer.agent.steps)
        store_seen(trainer.agent, self._directory)


def _floats(state: Mapping[str, Any]) -> list[np.ndarray]:
    return [x for x in state.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
