"""Whether a new version is better than the current one, by intervals that may be looked at freely.

They are asymptotic confidence sequences with Robbins's normal mixture (Waudby-Smith et al.,
arXiv:2103.06476). For an estimate with the standard error `se`, from the equivalent of n episodes,
each end lies at this distance, and is ever passed with a chance of at most `RISK`:

    se sqrt(2 (1 + m / n) log(1 + sqrt(1 + n / m) / (2 RISK)))
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

RISK = 0.05
# The m above. It suits a difference of about a fifth of a deviation.
_MIXTURE_EPISODES = 25
# Fewer say too little about a variance.
_MIN_EPISODES = 10
PROMOTED, ROLLED_BACK = "promoted", "rolled back"


@dataclasses.dataclass(slots=True)
class Moments:
    """Of one number over episodes, by Welford's updates."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    largest: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        step = value - self.mean
        self.mean += step / self.count
        self.squares += step * (value - self.mean)
        self.largest = max(self.largest, value)

    @property
    def variance(self) -> float:
        return self.squares / (self.count - 1)


@dataclasses.dataclass
class Results:
    """One version's episodes in a trial: their returns, and their costs by name."""

    returns: Moments = dataclasses.field(default_factory=Moments)
    costs: dict[str, Moments] = dataclasses.field(default_factory=dict)

    def add(self, earned: float, costs: Mapping[str, float]) -> None:
        self.returns.add(earned)
        for name, cost in costs.items():
            self.costs.setdefault(name, Moments()).add(cost)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        costs = {name: Moments(**own) for name, own in stored["costs"].items()}
        return cls(Moments(**stored["returns"]), costs)


class Interval(NamedTuple):
    low: float
    high: float


class Verdict(NamedTuple):
    outcome: str
    reason: str


def gain_interval(new: Moments, current: Moments) -> Interval | None:
    """For the new version's mean less the current one's; `None` while there are too few."""
    if min(new.count, current.count) < _MIN_EPISODES:
        return None
    gain, count = new.mean - current.mean, 1 / (1 / new.count + 1 / current.count)
    separate = new.variance / new.count + current.variance / current.count
    # A version with a small share may not have met a rare reward yet, and then shows no variance.
    pooled = (new.squares + current.squares + count * gain**2) / (new.count + current.count - 1)
    return _around(gain, max(separate, pooled / count), count)


def cost_interval(own: Moments, limit: float, largest: float) -> Interval | None:
    """For a version's mean cost, where the `largest` of any episode in the trial is known."""
    if own.count < _MIN_EPISODES:
        return None
    # A rare cost may not have come yet. This is its variance, were the version just at the limit.
    at_limit = limit * ((largest or 1.0) - limit) if own.mean <= limit else 0.0
    return _around(own.mean, max(own.variance, at_limit) / own.count, own.count)


def cost_intervals(
    own: Results, other: Results, limits: Mapping[str, float]
) -> dict[str, Interval | None]:
    intervals = {}
    for name, limit in limits.items():
        ours, theirs = (results.costs.get(name, Moments()) for results in (own, other))
        intervals[name] = cost_interval(ours, limit, max(ours.largest, theirs.largest))
    return intervals


def judge(new: Results, current: Results, limits: Mapping[str, float]) -> Verdict | None:
    """`None` while the trial must go on. Keeping the `limits` comes before the return."""
    ours, theirs = cost_intervals(new, current, limits), cost_intervals(current, new, limits)
    if broken := _broken(ours, limits):
        return Verdict(ROLLED_BACK, f"its {broken} is over the limit of {limits[broken]:g}")
    keeps_limits = all(x and x.high <= limits[name] for name, x in ours.items())
    if keeps_limits and (broken := _broken(theirs, limits)):
        return Verdict(PROMOTED, f"it keeps the limit on {broken}, which the other does not")
    if (gain := gain_interval(new.returns, current.returns)) is None:
        return None
    if keeps_limits and gain.low > 0:
        return Verdict(PROMOTED, f"it earns {gain.low:.3g} to {gain.high:.3g} more an episode")
    may_be_needed = any(
        own.mean > limits.get(name, math.inf) for name, own in current.costs.items()
    )
    if gain.high < 0 and not may_be_needed:
        return Verdict(ROLLED_BACK, f"it earns {-gain.high:.3g} to {-gain.low:.3g} less an episode")
    return None


def _broken(intervals: Mapping[str, Interval | None], limits: Mapping[str, float]) -> str | None:
    """The name of a cost that is surely over its limit."""
    return next((name for name, x in intervals.items() if x and x.low > limits[name]), None)


def _around(estimate: float, variance: float, count: float) -> Interval:
    ratio = count / _MIXTURE_EPISODES
    squared = 2 * (1 + 1 / ratio) * math.log1p(math.sqrt(1 + ratio) / (2 * RISK))
    radius = math.sqrt(variance * squared)
    return Interval(estimate - radius, estimate + radius)
