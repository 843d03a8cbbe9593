"""What the server has done since it started, for Prometheus."""

import bisect
import collections
import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tfrl.logs.outcomes import Outcome, counts_as_zero
from tfrl.models.inputs import Arrays
from tfrl.spaces.ranges import Ranges

# A learning server makes versions without end, and any reward may yet be corrected.
_VERSIONS, _REMEMBERED = 16, 250_000
_MAX_UNCHECKED = 8192
_LATENCY_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)


@dataclasses.dataclass(slots=True)
class _Tally:
    """The counts of one version."""

    decisions: int = 0
    logged: int = 0
    outside: int = 0
    rewards: int = 0
    earned: float = 0.0


class Metrics(Collector):
    """Counts in plain numbers, since only the event loop calls it."""

    def __init__(self, missing_reward: str | None = None) -> None:
        self.registry = CollectorRegistry()
        self._missing_reward, self._are_gains = missing_reward, True
        self._tallies: dict[int, _Tally] = {}
        # By the token in their ids, the numbers at which a version's decisions begin in a file.
        self._starts: dict[str, list[tuple[int, _Tally]]] = collections.defaultdict(list)
        self._rewards: collections.OrderedDict[str, float] = collections.OrderedDict()
        self._outstanding = 0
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
        """The `ids` follow each other in one file. Without a log there are none."""
        # The version that has been idle for longest comes first.
        tally = self._tallies[version] = self._tallies.pop(version, _Tally())
        if len(self._tallies) > _VERSIONS:
            del self._tallies[next(iter(self._tallies))]
        tally.decisions += count
        if ids:
            tally.logged += count
            self._outstanding += count
            token, _, number = ids[0].partition("-")
            starts = self._starts[token]
            if not starts or starts[-1][1] is not tally:
                starts.append((int(number), tally))
            if len(starts) > 2 * _REMEMBERED:
                del starts[:_REMEMBERED]

    def observed(self, version: int, ranges: Ranges, inputs: Arrays) -> None:
        """Counts the values that are outside their `ranges`: for many requests at once, later."""
        self._unchecked[version, ranges].append(inputs)
        for array in inputs.values():
            self._unchecked_size += array.size
        if self._unchecked_size > _MAX_UNCHECKED:
            self._check_ranges()

    def reported(self, reports: Iterable[tuple[str, Outcome]]) -> None:
        for decision, outcome in reports:
            token, _, number = decision.partition("-")
            starts = self._starts.get(token, [])
            place = bisect.bisect(starts, int(number), key=operator.itemgetter(0))
            if outcome.reward is None or not place:
                continue
            tally, is_first = starts[place - 1][1], decision not in self._rewards
            tally.rewards += is_first
            tally.earned += outcome.reward - self._rewards.get(decision, 0.0)
            self._rewards[decision] = outcome.reward
            self._outstanding -= is_first
            self._are_gains &= outcome.reward > 0
            if len(self._rewards) > _REMEMBERED:
                self._rewards.popitem(last=False)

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
        is_zero = counts_as_zero(self._missing_reward, self._are_gains)
        for version, tally in self._tallies.items():
            labels = [str(version)]
            decisions.add_metric(labels, tally.decisions)
            outside.add_metric(labels, tally.outside)
            rewards.add_metric(labels, tally.rewards)
            if tally.rewards:
                mean.add_metric(labels, tally.earned / (tally.logged if is_zero else tally.rewards))
        yield from (decisions, outside, rewards, mean)
        yield GaugeMetricFamily(
            "tfrl_rewards_outstanding",
            "Logged decisions without a reward.",
            max(self._outstanding, 0),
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
