"""What a finished run's numbers say went wrong, and the setting to try."""

import collections
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.agents.base import Agent
from tfrl.configs.limits import cost_limits_of
from tfrl.training.callbacks import Callback

if TYPE_CHECKING:
    from tfrl.training.trainer import Trainer

_WATCHED = ("step", "explained_variance", "entropy_loss", "q_value", "temperature", "entropy")
# Shorter runs have had no time to show a pattern.
_MIN_ROWS = 10
_MIN_EXPLAINED = 0.05
_GONE_ENTROPY, _EARLY = 0.02, 0.2
_Q_MARGIN = 3.0
_LOST_SHARE = 0.5


class Diagnosis(Callback):
    """Warns at the end of a run, and only where something is wrong. `findings` keeps the texts."""

    changes_weights, logs_episodes, pause_every = False, False, None

    def __init__(self) -> None:
        self._series: dict[str, list[float]] = collections.defaultdict(list)
        self.findings: list[str] = []

    def on_log(self, trainer: "Trainer[Any]", table: str, row: dict[str, float]) -> None:
        if table == "metrics":
            for name in row.keys() & _WATCHED:
                self._series[name].append(row[name])

    def on_train_finished(self, trainer: "Trainer[Any]") -> None:
        is_one_agent = isinstance(trainer.agent, Agent)
        if trainer.interrupted or not is_one_agent or len(self._series["step"]) < _MIN_ROWS:
            return
        checks = [self._critic, self._entropy]
        if not cost_limits_of(trainer.agent):  # A penalty moves Q, and a limit lowers the return.
            checks += [self._q_values, self._last_policy]
        self.findings = [text for check in checks for text in check(trainer)]
        for text in self.findings:
            logging.getLogger("tfrl").warning("%s", text)

    def _critic(self, trainer: "Trainer[Any]") -> Iterator[str]:
        explained = self._series["explained_variance"]
        if len(explained) >= _MIN_ROWS and max(explained) < _MIN_EXPLAINED:
            is_scaled = trainer.agent.config.normalize_rewards
            remedy = "a lower gamma" if is_scaled else "normalize_rewards=true"
            yield (
                f"The critic never explained more than {max(0, *explained):.0%} of the variance of "
                f"its targets. Unless the rewards are mostly luck, try {remedy}."
            )

    def _entropy(self, trainer: "Trainer[Any]") -> Iterator[str]:
        entropy = -np.array(self._series["entropy_loss"])
        # The entropy of continuous actions can be negative, so a share of it means nothing.
        if len(entropy) < _MIN_ROWS or not trainer.agent.spaces.is_discrete:
            return
        early = int(_EARLY * len(entropy))
        is_from_start = self._series["step"][early] <= 2 * _EARLY * trainer.agent.steps
        if is_from_start and entropy[early:].max() < _GONE_ENTROPY * entropy[0]:
            yield (
                f"The policy had stopped exploring by step {self._series['step'][early]:,}. If its "
                "score falls short, try a larger entropy_coef, such as 0.01."
            )

    def _q_values(self, trainer: "Trainer[Any]") -> Iterator[str]:
        q, episodes = self._series["q_value"], trainer.episodes
        if not q or not len(episodes) or not episodes.returns.any():
            return
        config, scale = trainer.agent.config, float(trainer.agent.model.value_scale.numpy())
        horizon = 1 / max(1 - config.gamma, 1e-3)
        # An episode that a time limit cut would have gone on earning.
        limit = np.max(np.abs(episodes.returns) * np.maximum(horizon / episodes.lengths, 1))
        if config.normalize_rewards:
            # Costs and gains may cancel over an episode, but not in the deviation of their sums.
            limit = max(limit, scale * config.return_spread)
        if self._series["temperature"]:
            bonus = self._series["temperature"][-1] * abs(self._series["entropy"][-1]) * horizon
            limit += bonus * scale
        if abs(q[-1]) > _Q_MARGIN * limit:
            yield (
                f"Q has reached {q[-1]:.3g}, but no episode suggests a value beyond {limit:.3g}. "
                f"Try a lower learning_rate{'' if config.layer_norm else ', or layer_norm=true'}."
            )

    def _last_policy(self, trainer: "Trainer[Any]") -> Iterator[str]:
        criterion = trainer.criterion
        scores = criterion.sign * np.array(list(map(criterion.score, trainer.evaluation_means)))
        if len(scores) < 3 or criterion.name != "return":
            return
        # Measured against the progress since the first episodes, so that noise alone is no fall.
        start = np.mean(trainer.episodes.returns[:10]) if len(trainer.episodes) else scores[0]
        best, noise = scores.max(), 3 * np.median(np.abs(np.diff(scores)))
        if best - scores[-1] > max(_LOST_SHARE * abs(best - criterion.sign * start), noise):
            falls = trainer.agent.config.learning_rate_schedule != "constant"
            remedy = "a lower learning_rate" if falls else "learning_rate_schedule=linear"
            yield (
                f"The last policy scores {trainer.last_score:.4g}, far below the best, "
                f"{trainer.best_score:.4g} at step {trainer.best_step:,}. Use the best, or try "
                f"{remedy}."
            )
