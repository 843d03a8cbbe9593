"""Exports a learning agent again and again, for the server to take up."""

import contextlib
import time
from pathlib import Path
from typing import Any

from tfrl.errors import TfrlError
from tfrl.files import remove_unfinished
from tfrl.models.q import QModel
from tfrl.server.teacher import TEACHER
from tfrl.serving.describe import model_and_origin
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
        # A restarted learner first repeats the steps since its checkpoint, which are no news.
        self._steps: int | None = None

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        remove_unfinished(self._file.parent)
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
        is_warming_up = agent.steps <= getattr(agent.config, "learning_starts", 0)
        if not is_first and (is_taught or is_warming_up):
            return
        model, origin = model_and_origin(agent)
        origin = {
            **(origin or {}),
            "steps": agent.steps,
            "policy": TEACHER if is_taught else "last",
        }
        epsilon = agent.epsilon(agent.steps)
        is_greedy = model.spaces.is_discrete and (epsilon > 0 or isinstance(model, QModel))
        export_model(
            model,
            self._file,
            format="litert",
            sample=True,
            epsilon=epsilon if is_greedy else None,
            origin=origin,
        )
        self._steps, self._due = agent.steps, time.monotonic() + self._seconds
