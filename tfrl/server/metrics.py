"""What the server has done since it started, for Prometheus."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tfrl.logs.outcomes import ZERO, Outcome
from tfrl.models.inputs import Arrays
from tfrl.spaces.ranges import Ranges

# A learning server makes versions without end, and a reward may never come.
_VERSIONS, _DECISIONS = 16, 250_000
_MAX_UNCHECKED = 8192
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
        self._recent: dict[str, _Tally] = {}
        self._order: collections.deque[str] = collections.deque()
        self._rewards: dict[str, float] = {}
        self._unchecked: dict[tuple[int, Ranges], list[Arrays]] = collections.defaultdict(list)
        self._unchecked_size = 0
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
        tally = self._tallies[version] = self._tallies.pop(version, _Tally())
        if len(self._tallies) > _VERSIONS:
            del self._tallies[next(iter(self._tallies))]
        tally.decisions += count
        self._recent |= dict.fromkeys(ids, tally)
        self._order += ids
        while len(self._order) > _DECISIONS:
            del self._recent[oldest := self._order.popleft()]
            self._rewards.pop(oldest, None)

    def observed(self, version: int, ranges: Ranges, inputs: Arrays) -> None:
        """Counts the values that are outside their `ranges`: for many requests at once, later."""
        self._unchecked[version, ranges].append(inputs)
        for array in inputs.values():
            self._unchecked_size += array.size
        if self._unchecked_size > _MAX_UNCHECKED:
            self._check_ranges()

    def reported(self, reports: Iterable[tuple[str, Outcome]]) -> None:
        for decision, outcome in reports:
            if outcome.reward is not None and (tally := self._recent.get(decision)):
                tally.rewards += decision not in self._rewards
                tally.earned += outcome.reward - self._rewards.get(decision, 0.0)
                self._rewards[decision] = outcome.reward
                self._are_gains &= outcome.reward > 0

    def collect(self) -> Iterator[Metric]:
        self._check_ranges()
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

    def _check_ranges(self) -> None:
        for (version, ranges), requests in self._unchecked.items():
            # Lists of candidates differ in length.
            for _, group in itertools.groupby(requests, lambda x: {k: x[k].shape[1:] for k in x}):
                alike = list(group)
                unseen = ranges.outside(
                    {k: np.concatenate([x[k] for x in alike]) for k in alike[0]}
                )
                if tally := self._tallies.get(version):
                    tally.outside += int(np.count_nonzero(unseen.any(axis=1)))
                names = ranges.names if unseen.any() else ()
                for name, count in zip(names, unseen.sum(axis=0).tolist(), strict=False):
                    if count:
                        self._outside.labels(name).inc(count)
        self._unchecked.clear()
        self._unchecked_size = 0

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"tfrl_{name}", meaning, labels, registry=self.registry)
