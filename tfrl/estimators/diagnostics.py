"""What a log cannot support: reasons to doubt an estimate, and which of them rule out a verdict."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tfrl.estimators.bootstrap import Bootstrap
from tfrl.estimators.estimators import effective_count
from tfrl.logs import Log

MIN_EPISODES = 30
# A large log whose weights are worth under 1% of it has heavy tails, and needs more than 30.
_MIN_SHARE, _ENOUGH_EPISODES = 0.01, 100
_MIN_REWARDED = 10
_MAX_BROKEN_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Doubt:
    """A warning of a sentence or two. One with a `reason`, a clause, makes the verdict unknown."""

    warning: str
    reason: str | None = None


def doubts_about_episodes(log: Log) -> Iterator[Doubt]:
    """Whether the log shows what the logging policy earns."""
    lengths = log.lengths
    if log.no_verdict:
        yield Doubt(f"The estimates may be wrong: {log.no_verdict}.", log.no_verdict)
    if len(lengths) < MIN_EPISODES:
        yield Doubt(
            f"With only {len(lengths)} episodes, the intervals are likely to be too narrow.",
            f"there are fewer than {MIN_EPISODES} episodes",
        )
    cut_short = int((log.truncated[np.cumsum(lengths) - 1] & (lengths < lengths.max())).sum())
    if log.breaks:
        many = log.breaks > _MAX_BROKEN_SHARE * len(lengths)
        yield Doubt(
            f"Rows are missing in {log.breaks:,} places, so these are the returns of fragments, "
            "not of whole episodes.",
            "missing rows break many episodes" if many else None,
        )
    elif cut_short:
        yield Doubt(
            f"{cut_short:,} episodes were cut before the longest one's {lengths.max():,} steps. "
            "What they would have earned is missed."
        )


def doubts_about_log(log: Log, gamma: float) -> Iterator[Doubt]:
    """Whether the log can show what another policy would earn."""
    if gamma and log.num_episodes == len(log) and np.mean(log.has_next & ~log.terminated) > 0.5:
        yield Doubt(
            "The rows lead to next states, but are not joined into episodes, so only the next "
            "reward is estimated. Name the episodes with episode=NAME in columns, or set gamma=0.",
            "the log's steps are not joined into episodes",
        )
    if log.continuous or log.propensity is None:
        cause = "Actions are continuous" if log.continuous else "The log has no propensities"
        yield Doubt(
            f"{cause}, so there is only a model's estimate, and nothing to reveal its bias.",
            f"{cause.lower()}, so nothing checks the model",
        )


def doubts_about_weights(log: Log, policy: Bootstrap, name: str = "policy") -> Iterator[Doubt]:
    """Whether the log holds enough of what the policy would do. `name` is what to call it."""
    if policy.ratio is None:
        return
    weights, returns = policy.estimators.weights, policy.estimators.returns
    size = policy.estimators.effective_sample_size
    needed = np.clip(_MIN_SHARE * len(weights), MIN_EPISODES, _ENOUGH_EPISODES)
    poor = f"the {name} has poor overlap with the log (effective sample size {size:.1f})"
    if size == 0:
        yield Doubt(
            f"The {name} would have played none of the logged episodes to its end. Importance "
            "sampling says nothing here, and the other estimates rest on the model.",
            poor,
        )
    elif size < needed:
        yield Doubt(
            f"The effective sample size is only {size:.1f}: the {name} is too far from the logged "
            "one for importance sampling or its intervals to be trusted.",
            poor,
        )
    elif (contributing := effective_count(weights * returns)) < MIN_EPISODES:
        # A policy that earns nothing on many episodes is known to be bad, so it is the rewards
        # that it would have met at the log's rate that count.
        rewarded = max(contributing, size * effective_count(returns) / len(returns))
        yield Doubt(
            f"In effect {contributing:.1f} episodes carry all of the {name}'s weighted reward, so "
            "the intervals are likely to be too narrow.",
            "too few episodes carry the reward" if rewarded < _MIN_REWARDED else None,
        )
    # Ratios have mean 1 if every action of the policy could be logged, with the stated propensity.
    if _differs_from_one(policy.ratio, 0.05):
        deterministic = log.propensity is not None and (log.propensity == 1).all()
        cause = (
            "Every propensity is 1: a policy that never explores says nothing of other actions."
            if deterministic
            else f"The {name} takes actions that were never tried, or the propensities are wrong."
        )
        yield Doubt(
            f"The probability ratios average {policy.ratio.mean():.3g}, not 1. {cause}",
            f"the {name} has poor overlap with the log, or the propensities are wrong",
        )
    elif size >= needed and _differs_from_one(weights, 0.2):
        yield Doubt(
            f"The episodes' weights average {weights.mean():.3g}, not 1. Much of what the {name} "
            "would do over a whole episode is not in the log.",
            f"the {name} has poor overlap with the log over whole episodes",
        )


def _differs_from_one(values: np.ndarray, tolerance: float) -> bool:
    return bool(abs(values.mean() - 1) > max(tolerance, 4 * values.std() / np.sqrt(len(values))))
