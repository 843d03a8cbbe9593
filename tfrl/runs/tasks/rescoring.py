"""Scores a resumed run's best policy again when its log has changed."""

from collections.abc import Mapping
from typing import Any

from tfrl.estimators.held_out import HeldOutSelection
from tfrl.training.callbacks import Callback
from tfrl.training.trainer import Trainer


class Rescoring(Callback):
    """Keeps later policies from being compared with a score on other held-out episodes.

    Args:
        selection: It starts anew, from the best policy's new score.
        fingerprint: That of the log that was just read.
        scored_on: That of the log behind the stored score, unless the checkpoint says.
    """

    changes_weights, state_name = False, "rescoring"

    def __init__(
        self, selection: HeldOutSelection, fingerprint: str | None, *, scored_on: str | None
    ) -> None:
        self._selection, self._fingerprint, self._scored_on = selection, fingerprint, scored_on
        self._fresh_selection = selection.state_dict()

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        if self._scored_on != self._fingerprint and trainer.best_weights and trainer.evaluator:
            latest = trainer.agent.policy_state()
            try:
                trainer.agent.load_policy_state(trainer.best_weights)
                result = trainer.evaluator()
            finally:
                trainer.agent.load_policy_state(latest)
            trainer.best_score = trainer.criterion.score(result.means())
            self._selection.load_state_dict(self._fresh_selection)
            self._selection.on_evaluation(trainer, result)
        self._scored_on = self._fingerprint

    def state_dict(self) -> dict[str, Any]:
        return {"scored_on": self._scored_on}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._scored_on = state["scored_on"]
