"""Exports a learning agent again and again, for the server to take up."""

import contextlib
import logging
import time
from pathlib import Path
from typing import Any

from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.errors import TfrlError
from tfrl.models.q import QModel
from tfrl.origins import origin_of, set_origin
from tfrl.server.teacher import TEACHER
from tfrl.serving.export import export_model
from tfrl.serving.loading import load_export
from tfrl.training.callbacks import Callback
from tfrl.training.trainer import Trainer


class Publisher(Callback):
    """Replaces the LiteRT `file` by a version that explores, at most once in so many `seconds`.

    A teacher acts until it has handed over all its decisions. The first version stands for it.
    """

    changes_weights, logs_episodes = False, False

    def __init__(self, file: Path, seconds: float) -> None:
        self._file, self._seconds = file, seconds
        self._due = 0.0
        self.trainer: Trainer[Any] | None = None
        # A restarted learner first repeats the steps since its checkpoint, which are no news.
        self._steps: int | None = None

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        self.trainer = trainer
        # What a killed learner left. The server has scratch files of its own further down.
        for unfinished in self._file.parent.glob(f".*-{self._file.name}"):
            unfinished.unlink()
        with contextlib.suppress(TfrlError):
            self._steps = (load_export(self._file).manifest or {})["run"]["steps"]
        self.publish_if_due(trainer)

    def on_settled(self, trainer: Trainer[Any], metrics: dict[str, float]) -> None:
        self.publish_if_due(trainer)

    def publish_if_due(self, trainer: Trainer[Any]) -> None:
        agent, is_first = trainer.agent, self._steps is None
        if not is_first and (agent.steps <= (self._steps or 0) or time.monotonic() < self._due):
            return
        guidance = agent.guidance
        is_taught = guidance.teacher is not None and guidance.teacher_share(agent.steps) > 0
        is_warming_up = (
            isinstance(agent, OffPolicyAgent) and agent.steps <= agent.config.learning_starts
        )
        if not is_first and (is_taught or is_warming_up):
            return
        self._export(agent, TEACHER if is_taught else "last")
        self._steps, self._due = agent.steps, time.monotonic() + self._seconds

    def _export(self, agent: Any, policy: str) -> None:
        model, origin, logger = agent.model, origin_of(agent), logging.getLogger("tfrl")
        with contextlib.ExitStack() as undo:
            undo.callback(set_origin, agent, origin)
            set_origin(agent, {**origin, "steps": agent.steps, "policy": policy})
            # Any other model explores by sampling from its own policy.
            if isinstance(model, QModel):
                undo.callback(model.epsilon.assign, model.epsilon.numpy())
                model.epsilon.assign(agent.epsilon(agent.steps))
            if self._steps is not None:  # The first export's warnings hold for all.
                undo.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.ERROR)
            export_model(agent, self._file, format="litert", sample=True)
