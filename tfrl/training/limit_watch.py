"""Picks the best policy within `cost_limits`, and says so if there is none."""

import dataclasses
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tfrl.errors import UsageError
from tfrl.training.callbacks import Callback
from tfrl.training.cost_report import cost_report, stored_report
from tfrl.training.evaluation import EvaluationResult

if TYPE_CHECKING:
    from tfrl.training.trainer import Trainer

_log = logging.getLogger("tfrl")


class LimitWatch(Callback):
    """Holds evaluations against the agent's limits, and tells its controller what they cost.

    Args:
        eval_every: The trainer's.
        is_best: Decides between policies that stand equally to the limits.
    """

    changes_weights, logs_episodes, pause_every = False, False, None

    def __init__(
        self, eval_every: int | None, is_best: Callable[[EvaluationResult, float | None], bool]
    ) -> None:
        self._eval_every, self._is_best = eval_every, is_best

    def on_train_begin(self, trainer: "Trainer[Any]") -> None:
        self._trainer = trainer

    def judge(self, result: EvaluationResult, best_score: float | None) -> bool:
        """Notes the costs beside the agent's weights, and says whether those are now the best."""
        note_costs(self._trainer.agent, result)
        best, report = stored_report(self._trainer.best_weights), result.cost_report
        if best is None or best.rank == report.rank:
            return self._is_best(result, best_score)
        return report.rank > best.rank

    def on_evaluation(self, trainer: "Trainer[Any]", result: EvaluationResult) -> None:
        # Not the one at a run's end, or stopping and resuming would change what follows.
        if trainer.is_due(self._eval_every):
            trainer.agent.limits.correct(result.cost_report.bounds)

    def on_train_finished(self, trainer: "Trainer[Any]") -> None:
        if trainer.interrupted:
            return
        best, step = stored_report(trainer.best_weights), f"{trainer.best_step:,}"
        if best is None:
            _log.warning(
                "Nothing was evaluated, so cost_limits steered only the policy that explores. "
                "Check the deterministic one with tfrl.evaluate."
            )
        elif not best.is_within:
            _log.warning(
                "No policy was within cost_limits. The closest, at step %s, counts as the best: "
                "%s. Train for longer, or check that the limits can be kept.",
                *(step, best),
            )
        elif not best.is_sure:
            _log.warning(
                "The best policy, at step %s, was within cost_limits, but perhaps by chance: %s. "
                "More eval_episodes would tell.",
                *(step, best),
            )
        last = cost_report(trainer.agent)
        if best and last and best.is_within and not last.is_within:
            message = "The last policy is over its cost_limits: %s. Use the best, from step %s."
            _log.warning(message, last, step)


def note_costs(agent: Any, result: EvaluationResult) -> None:
    """Has the agent's `policy_state` carry the costs that `result` found, until it learns again."""
    if not getattr(agent, "limits", None):
        return
    if result.cost_limits != agent.config.cost_limits:
        raise UsageError(
            f"The agent has cost_limits={agent.config.cost_limits}, but its evaluator reports "
            f"{result.cost_limits}. Make the Evaluator from the agent, or give it those limits."
        )
    agent.limits.evaluated = dataclasses.asdict(result.cost_report)
