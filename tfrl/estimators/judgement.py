"""The verdict with which a run from a log ends."""

import dataclasses
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfrl.configs.ope import OpeConfig
from tfrl.estimators.diagnostics import Doubt, doubts_about_episodes
from tfrl.estimators.result import Estimate, OpeResult
from tfrl.estimators.verdict import verdict_of
from tfrl.logs import Log
from tfrl.origins import origin_of
from tfrl.training.callbacks import Callback
from tfrl.training.evaluation import EvaluationResult
from tfrl.training.trainer import Trainer

_log = logging.getLogger("tfrl")


class FinalJudgement(Callback):
    """Judges a finished run's best policy, which is the one that `export` takes.

    Args:
        judge: Compares the agent's current policy with the logging one, as `ope` would.
        reuses_episodes: Whether `judge` sees the episodes that the run was evaluated on.

    Attributes:
        judgement: Its result, once the run has finished. The run's description keeps it too.
    """

    # It puts the weights back, and only touches them after the last update.
    changes_weights, pause_every = False, None

    def __init__(self, judge: Callable[[OpeConfig], OpeResult], *, reuses_episodes: bool) -> None:
        self._judge, self._reuses_episodes = judge, reuses_episodes
        self.judgement: OpeResult | None = None

    def on_train_finished(self, trainer: Trainer[Any]) -> None:
        agent = trainer.agent
        if trainer.interrupted or trainer.best_weights is None:
            return
        config, last = OpeConfig(seed=agent.seed), agent.policy_state()
        was_picked = trainer.best_step != agent.steps or trainer.stop_reason is not None
        picks = len(trainer.evaluations) if was_picked and self._reuses_episodes else 1
        # The luck that got a policy picked also flatters it, so each candidate gets a share of the
        # risk (Bonferroni). The last policy of a whole run was not picked by luck.
        if picks > 1:
            confidence = 1 - (1 - config.confidence) / picks
            config = config.replace(confidence=confidence, resamples=4 * config.resamples)
        agent.load_policy_state(trainer.best_weights)
        try:
            result = self._judge(config)
        finally:
            agent.load_policy_state(last)
        if picks > 1:
            note = f"These episodes picked the policy out of {picks}, so the intervals are wider."
            result = dataclasses.replace(result, warnings=(*result.warnings, note))
        self.judgement = result
        origin_of(agent)["judgement"] = result.to_dict()
        _log.info("The best policy, of step %s:\n%s", f"{trainer.best_step:,}", result.table())
        _log.warning("%s", result.conclusion())


def compare_played(played: EvaluationResult, log: Log, config: OpeConfig) -> OpeResult:
    """Episodes that the policy played in an environment, against those of the log."""
    rng = np.random.default_rng(config.seed)

    def means(returns: np.ndarray) -> np.ndarray:
        resampled = [rng.choice(returns, len(returns)).mean() for _ in range(config.resamples)]
        return np.array([returns.mean(), *resampled])

    own, logged = means(played.returns), means(log.returns)
    doubts = [*doubts_about_episodes(log), *_other_horizon(played, log)]
    gain = Estimate.from_samples(own - logged, config.confidence)
    verdict, reason = verdict_of(gain, doubts, log.returns)
    return OpeResult(
        estimates={"played": Estimate.from_samples(own, config.confidence)},
        logged=Estimate.from_samples(logged, config.confidence),
        effective_sample_size=None,
        episodes=log.num_episodes,
        gamma=1.0,
        confidence=config.confidence,
        warnings=tuple(doubt.warning for doubt in doubts),
        baseline=None,
        gain=gain,
        gain_estimator="played",
        verdict=verdict,
        reason=reason,
    )


def _other_horizon(played: EvaluationResult, log: Log) -> Iterator[Doubt]:
    """Returns do not compare if one side has a time limit that the other outlasts."""
    sides = [
        (log.lengths, log.truncated[np.cumsum(log.lengths) - 1]),
        (played.lengths, played.truncated),
    ]
    (short, cut), (long, _) = sorted(sides, key=lambda side: side[0].max())
    is_limited = cut is not None and cut[short == short.max()].any()
    # A limit may also be flagged as a true end. Then all episodes have one length.
    is_limited |= log.lengths.max() == 1 or (np.ptp(short) == 0 and np.ptp(long) == 0)
    if is_limited and short.max() < long.max():
        yield Doubt(
            f"The logged episodes last up to {log.lengths.max():,} steps, and the played ones up "
            f"to {played.lengths.max():,}. Give the environment the log's time limit.",
            "the played and the logged episodes have different time limits, so their returns are "
            "not comparable",
        )
