"""What the server has done since it started, for Prometheus."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tfrl.logs.outcomes import ZERO, Outcome

# A learning server makes versions without end, and a reward may never come.
_VERSIONS, _DECISIONS = 16, 250_000
_LATENCY_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)


@dataclasses.dataclass(slots=True)
class _Tally:
    """Of one version."""

    decisions: int = 0
    outside: int = 0
    rewards: int = 0
    earned: float = 0.0


class Metrics(Collector):
    """Counts in plain numbers, since only the event loop calls it."""

    def __init__(self, missing_reward: str | None = None) -> None:
        self.registry = CollectorRegistry()
        self._missing_reward, self._are_gains = missing_reward, True
        self._tallies: dict[int, _Tally] = {}
        # The latest decisions that were logged, and the rewards of those that have one.
        self._recent: collections.OrderedDict[str, _Tally] = collections.OrderedDict()
        self._rewards: dict[str, float] = {}
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        seconds = Histogram(
            "tfrl_request_seconds",
            "From a request's headers to its answer.",
            ["route"],
            buckets=_LATENCY_BUCKETS,
            registry=self.registry,
        )
        self.latency = {route: seconds.labels(route) for route in ("predict", "reward")}
        self.errors = self._counter("errors", "Requests that failed, by HTTP status.", "status")
        self.refused = self._counter("rewards_refused", "Entries of :reward that were refused.")
        self._outside = self._counter(
            "features_outside", "Values outside their range in training.", "feature"
        )

    def decided(self, version: int, count: int, ids: Sequence[str]) -> None:
        """Without a log there are no `ids`."""
        # The version that has been idle for longest comes first.
        tally = self._tallies[version] = self._tallies.pop(version, None) or _Tally()
        if len(self._tallies) > _VERSIONS:
            del self._tallies[next(iter(self._tallies))]
        tally.decisions += count
        for decision in ids:
            self._recent[decision] = tally
        while len(self._recent) > _DECISIONS:
            self._rewards.pop(self._recent.popitem(last=False)[0], None)

    def saw_outside(self, version: int, unseen: np.ndarray, features: Sequence[str]) -> None:
        """`unseen [B, F]` marks the values that were outside their range, after `decided`."""
        self._tallies[version].outside += np.count_nonzero(unseen.any(axis=1))
        counts = unseen.sum(axis=0)
        for column in np.flatnonzero(counts):
            self._outside.labels(features[column]).inc(int(counts[column]))

    def reported(self, reports: Iterable[tuple[str, Outcome]]) -> None:
        for decision, outcome in reports:
            if outcome.reward is not None and (tally := self._recent.get(decision)):
                tally.rewards += decision not in self._rewards
                tally.earned += outcome.reward - self._rewards.get(decision, 0.0)
                self._rewards[decision] = outcome.reward
                self._are_gains &= outcome.reward > 0

    def collect(self) -> Iterator[Metric]:
        decisions = CounterMetricFamily("tfrl_decisions", "Decisions taken.", labels=["version"])
        outside = CounterMetricFamily(
            "tfrl_observations_outside",
            "Observations with a value outside its range in training.",
            labels=["version"],
        )
        rewards = CounterMetricFamily("tfrl_rewards", "Decisions rewarded.", labels=["version"])
        mean = GaugeMetricFamily("tfrl_mean_reward", "Of a decision.", labels=["version"])
        is_zero = self._missing_reward == ZERO or (not self._missing_reward and self._are_gains)
        for version, tally in self._tallies.items():
            labels = [str(version)]
            decisions.add_metric(labels, tally.decisions)
            outside.add_metric(labels, tally.outside)
            rewards.add_metric(labels, tally.rewards)
            if tally.rewards:
                mean.add_metric(
                    labels, tally.earned / (tally.decisions if is_zero else tally.rewards)
                )
        yield from (decisions, outside, rewards, mean)
        yield GaugeMetricFamily(
            "tfrl_rewards_outstanding",
            f"Decisions without a reward, among the latest {_DECISIONS:,}.",
            len(self._recent) - len(self._rewards),
        )

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"tfrl_{name}", meaning, registry=self.registry).set_function(read)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"tfrl_{name}", meaning, labels, registry=self.registry)
