"""How an evaluation's costs stand to their limits. No TensorFlow."""

import dataclasses
from collections.abc import Mapping
from statistics import fmean
from typing import Any, Self

import numpy as np

from tfrl.configs.limits import EVALUATED_COSTS
from tfrl.envs.infos import column_name

# A mean is surely within its limit if it is so many standard errors below it.
_SURE_ERRORS = 2.0
# Costs are summed from float32s, so fifty steps of 0.1 come to a little over 5.
_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class CostReport:
    """By key: the limit, the mean of an episode's sum, and that mean's standard error.

    It prints as "heat 4.2 ± 0.3 (limit 5)".
    """

    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    means: Mapping[str, float] = dataclasses.field(default_factory=dict)
    errors: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def of_episodes(cls, limits: Mapping[str, float], costs: Mapping[str, np.ndarray]) -> Self:
        """From each episode's sums. A single episode shows no error."""
        means = {key: float(np.mean(costs[key])) for key in limits}
        errors = {k: float(np.std(costs[k]) / max(len(costs[k]) - 1, 1) ** 0.5) for k in limits}
        return cls(dict(limits), means, errors)

    @classmethod
    def of_columns(cls, limits: Mapping[str, float], *rows: Mapping[str, float]) -> Self:
        """From evaluations' `columns`. Several are averaged; they share seeds, and so errors."""

        def averages(kind: str) -> dict[str, float]:
            return {k: fmean(row[f"{kind}_{column_name(k)}"] for row in rows) for k in limits}

        return cls(dict(limits), averages("mean"), averages("stderr"))

    @property
    def bounds(self) -> dict[str, float]:
        """What the mean of fresh episodes is unlikely to exceed."""
        return {key: mean + _SURE_ERRORS * self.errors[key] for key, mean in self.means.items()}

    @property
    def excess(self) -> float:
        """The sum of the shares by which the means exceed their limits."""
        return self._excess(self.means)

    @property
    def is_within(self) -> bool:
        """Whether every mean is at most its limit."""
        return not self.excess

    @property
    def is_sure(self) -> bool:
        """Whether every mean is at least two standard errors below its limit."""
        return not self._excess(self.bounds)

    @property
    def rank(self) -> tuple[float, bool]:
        """Higher is better: less far over the limits, and then surely within them."""
        return -self.excess, self.is_sure

    def columns(self) -> dict[str, float]:
        """For `evaluations.csv`; nothing without limits."""
        kinds = {"mean": self.means, "stderr": self.errors, "limit": self.limits}
        row = {f"{kind}_{column_name(k)}": kinds[kind][k] for k in self.limits for kind in kinds}
        return row | {"within_limits": float(self.is_within)} if row else {}

    def __str__(self) -> str:
        return ", ".join(
            f"{key} {self.means[key]:.4g}"
            + (f" ± {self.errors[key]:.2g}" if self.errors[key] else "")
            + f" (limit {limit:g})"
            for key, limit in self.limits.items()
        )

    def _excess(self, costs: Mapping[str, float]) -> float:
        return sum(
            (costs[key] - limit) / (abs(limit) or 1)
            for key, limit in self.limits.items()
            if costs[key] > limit + _ROUNDING * abs(limit)
        )


def cost_report(agent: Any) -> CostReport | None:
    """What a run's evaluation found for the agent's present weights, if one evaluated them."""
    limits = getattr(agent, "limits", None)
    return CostReport(**limits.evaluated) if limits and limits.evaluated else None


def stored_report(policy: Mapping[str, Any] | None) -> CostReport | None:
    """The same for a `policy_state`."""
    return CostReport(**policy[EVALUATED_COSTS]) if policy and EVALUATED_COSTS in policy else None


def limits_warning(agent: Any) -> str | None:
    """Why the agent's present weights may break its `cost_limits`, if they may."""
    if not getattr(agent, "limits", None):
        return None
    if (report := cost_report(agent)) is None:
        return "This policy has cost_limits, but its run did not evaluate it against them."
    if not report.is_within:
        return f"This policy was not within its cost_limits: {report}."
    if not report.is_sure:
        return f"This policy was within its cost_limits, but perhaps by chance: {report}."
    return None
