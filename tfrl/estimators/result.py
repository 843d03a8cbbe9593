"""What off-policy evaluation returns, as numbers, as JSON and as a table."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

Verdict = Literal["better", "worse", "unknown"]
DESCRIPTIONS = {
    "ips": "importance sampling",
    "snips": "self-normalised importance sampling",
    "pdis": "per-decision importance sampling",
    "wpdis": "weighted per-decision importance sampling",
    "dm": "direct method",
    "fqe": "fitted Q evaluation",
    "dr": "doubly robust",
    "wdr": "weighted doubly robust",
    "magic": "MAGIC",
    "played": "episodes in the environment",
}


@dataclasses.dataclass(frozen=True)
class Estimate:
    """An expected return and its interval. NaN where the log leaves it undefined."""

    value: float
    low: float
    high: float

    @classmethod
    def from_samples(cls, samples: np.ndarray, confidence: float) -> Self:
        """From `[1 + B]`: the value on the log itself, then on each of its resamples."""
        value, defined = float(samples[0]), samples[1:][np.isfinite(samples[1:])]
        if not len(defined):
            return cls(value, np.nan, np.nan)
        low, high = np.quantile(defined, [(1 - confidence) / 2, (1 + confidence) / 2])
        return cls(value, float(min(low, value)), float(max(high, value)))

    def to_dict(self) -> dict[str, float | None]:
        items = dataclasses.asdict(self).items()
        return {name: number if math.isfinite(number) else None for name, number in items}


@dataclasses.dataclass(frozen=True, kw_only=True)
class OpeResult:
    """Estimates of a policy's return an episode. `print(result)` shows them as a table.

    Attributes:
        estimates: By name; `DESCRIPTIONS` spells the names out.
        logged: The return of the policy that wrote the log.
        effective_sample_size: How many episodes of the policy itself the weights are worth;
            `None` without importance weights.
        warnings: Why the log may not support these estimates.
        baseline: The return of the policy that was given to compare with, if any.
        gain: The return less that of `baseline`, or else of `logged`, with a paired interval.
        gain_estimator: The name of the estimate that `gain` comes from.
        verdict: "better", "worse" or "unknown".
        reason: Why, in a sentence.
    """

    estimates: dict[str, Estimate]
    logged: Estimate
    effective_sample_size: float | None
    episodes: int
    gamma: float
    confidence: float
    warnings: tuple[str, ...]
    baseline: Estimate | None
    gain: Estimate
    gain_estimator: str
    verdict: Verdict
    reason: str

    def to_dict(self) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self),
            "estimates": {name: estimate.to_dict() for name, estimate in self.estimates.items()},
            "logged": self.logged.to_dict(),
            "warnings": list(self.warnings),
            "baseline": self.baseline and self.baseline.to_dict(),
            "gain": self.gain.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        def read(numbers: Mapping[str, float | None]) -> Estimate:
            return Estimate(**{k: math.nan if x is None else x for k, x in numbers.items()})

        own = {name: stored[name] and read(stored[name]) for name in ("logged", "baseline", "gain")}
        estimates = {name: read(numbers) for name, numbers in stored["estimates"].items()}
        return cls(**{**stored, **own, "estimates": estimates, "warnings": (*stored["warnings"],)})

    def conclusion(self) -> str:
        """The gain and the verdict, a line each."""
        gain, reference = self.gain, self.baseline or self.logged
        amount = "undefined" if math.isnan(gain.value) else f"{gain.value:+.3g}"
        if reference.low > 0 and not math.isnan(gain.value):
            amount += f" ({gain.value / reference.value:+.1%})"
        if not math.isnan(gain.low):
            amount += f", {self.confidence * 100:.4g}% interval {gain.low:+.3g} to {gain.high:+.3g}"
        other = "baseline" if self.baseline else "logging policy"
        return (
            f"Gain over the {other}: {amount}, by {self.gain_estimator}.\n"
            f"Verdict: {self.verdict}. {self.reason}"
        )

    def __str__(self) -> str:
        return f"{self.table()}\n{self.conclusion()}"

    def table(self) -> str:
        """Every estimate, and the warnings."""
        lines = [f"{'':<8}{'value':>12}   {f'{self.confidence * 100:.4g}% interval':<28}"]
        rows = {"logged": self.logged, **self.estimates}
        descriptions = {"logged": "the policy that wrote the log", **DESCRIPTIONS}
        if self.baseline:
            rows["baseline"] = self.baseline
            descriptions["baseline"] = f"the policy to compare with, by {self.gain_estimator}"
        for name, estimate in rows.items():
            value, interval = f"{estimate.value:.5g}", f"{estimate.low:.5g} to {estimate.high:.5g}"
            if math.isnan(estimate.value):
                value = "undefined"
            if math.isnan(estimate.low):
                interval = ""
            lines.append(f"{name:<8}{value:>12}   {interval:<28}{descriptions[name]}")
        summary = f"{self.episodes:,} episodes, gamma {self.gamma:g}"
        if self.effective_sample_size is not None:
            summary += f", effective sample size {self.effective_sample_size:,.1f}"
        warnings = [f"warning: {warning}" for warning in self.warnings]
        return "\n".join([*map(str.rstrip, lines), f"{summary}.", *warnings])
