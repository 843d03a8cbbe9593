"""Scores a resumed run's best policy again when what it is scored on has changed."""

from collections.abc import Mapping
from typing import Any

from tfrl.training.callbacks import Callback
from tfrl.training.limit_watch import note_costs
from tfrl.training.trainer import Trainer


class Rescoring(Callback):
    """Keeps later policies from being compared with a score on another measure.

    Args:
        measure: Names what evaluations use now, such as the fingerprint of a log.
        scored_on: The measure behind the stored score, unless the checkpoint says.
        selection: A callback that follows evaluations. It starts anew, from the new score.
    """

    changes_weights, logs_episodes, pause_every, state_name = False, False, None, "rescoring"

    def __init__(
        self, measure: str | None, *, scored_on: str | None, selection: Callback | None = None
    ) -> None:
        self._measure, self._scored_on, self._selection = (
            measure,
            scored_on,
            selection or Callback(),
        )
        self._fresh_selection = self._selection.state_dict()

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        if trainer.evaluator is None:
            return
        if self._scored_on != self._measure and trainer.best_weights:
            latest = trainer.agent.policy_state()
            try:
                trainer.agent.load_policy_state(trainer.best_weights)
                result = trainer.evaluator()
                note_costs(trainer.agent, result)
                trainer.best_weights = trainer.agent.policy_state()
            finally:
                trainer.agent.load_policy_state(latest)
            trainer.best_score = trainer.criterion.score(result.means())
            self._selection.load_state_dict(self._fresh_selection)
            self._selection.on_evaluation(trainer, result)
        self._scored_on = self._measure

    def state_dict(self) -> dict[str, Any]:
        return {"scored_on": self._scored_on}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._scored_on = state["scored_on"]
