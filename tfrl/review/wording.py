"""What the findings amount to, in sentences. Each claim follows from an interval."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from tfrl.estimators.diagnostics import MIN_EPISODES
from tfrl.estimators.result import Estimate
from tfrl.review.explanation import Explanation
from tfrl.review.findings import Findings
from tfrl.review.stress import Robustness, Score, mean_of
from tfrl.training.cost_report import CostReport
from tfrl.training.evaluation import EvaluationResult

Status = Literal["good", "open", "bad", "note"]
_STATUS_OF_VERDICT: dict[str, Status] = {"better": "good", "worse": "bad", "unknown": "open"}
_COMPARED = {"good": "Better than", "bad": "Worse than", "open": "Not shown to be better than"}
_LIMITED = {"good": "Within", "bad": "Over", "open": "Not shown to be within"}
# Inputs are named until they have this share between them, and at most so many.
_MOSTLY, _MAX_NAMED = 0.75, 3


class Point(NamedTuple):
    status: Status
    title: str
    text: str


def number(value: float, digits: int = 3) -> str:
    """To so many significant digits, but with all those before the decimal point."""
    if not math.isfinite(value):
        return "undefined"
    is_plain = 10**digits <= abs(float(f"{value:.{digits}g}")) < 1e12
    text = f"{value:,.0f}" if is_plain else f"{value + 0.0:.{digits}g}"
    return text.replace("-", "\N{MINUS SIGN}")


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def span(low: float, high: float) -> str:
    """With as many digits as tell its ends apart."""
    digits = next((n for n in range(3, 12) if number(low, n) != number(high, n)), None)
    return number(low) if digits is None else f"{number(low, digits)} to {number(high, digits)}"


def within(estimate: Estimate) -> str:
    """Its interval, or nothing if it has none, or if all episodes were alike."""
    return span(estimate.low, estimate.high) if estimate.low < estimate.high else ""


def joined(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def results(findings: Findings) -> list[Point]:
    """Against the baseline, against each limit, and on a log."""
    points = []
    if findings.played:
        own, other = findings.played
        points = [_against_baseline(findings, own, other), *_against_limits(own)]
    if estimated := findings.estimated:
        rival = findings.baseline_name if estimated.baseline else "the logging policy"
        status = _STATUS_OF_VERDICT[estimated.verdict]
        text = f"{_gain(estimated.gain, estimated.confidence)} {estimated.reason}"
        points.append(Point(status, f"{_COMPARED[status]} {rival}", text))
    text = "The run stored no verdict on this policy. Give a newer log with --data."
    return points or [Point("open", "No verdict", text)]


def cautions(findings: Findings) -> Iterator[Point]:
    """What else the reader should know before signing."""
    if findings.robustness:
        yield _under_stress(findings.robustness, findings.baseline_name)
    else:
        text = "Changed conditions and faulty sensors need an environment to play in."
        yield Point("open", "Robustness was not tested", text)
    for name, explanation in findings.explanations.items():
        yield _drivers(explanation, name if len(findings.explanations) > 1 else "It")


def _against_baseline(findings: Findings, own: EvaluationResult, other: EvaluationResult) -> Point:
    gains = own.returns - other.returns
    gain, count = mean_of(gains), len(gains)
    status: Status = "good" if gain.low > 0 else "bad" if gain.high < 0 else "open"
    text = _gain(gain)
    if own.mean * other.mean > 0:  # A ratio needs returns of one sign, such as two bills.
        text += f" That is {abs(gain.value / other.mean):.0%} of the baseline's return."
    text += f" The policy does better in {np.sum(gains > 0):,} of {count:,} episodes, "
    text += f"and worse in {np.sum(gains < 0):,}."
    if count < MIN_EPISODES:
        text += f" Fewer than {MIN_EPISODES} episodes make the interval too narrow to trust."
        return Point("open", f"Too few episodes to compare with {findings.baseline_name}", text)
    return Point(status, f"{_COMPARED[status]} {findings.baseline_name}", text)


def _gain(gain: Estimate, confidence: float = 0.95) -> str:
    if math.isnan(gain.value):
        return "The gain is undefined."
    interval = f" ({confidence * 100:.4g}% interval: {within(gain)})" if within(gain) else ""
    return f"The gain in return is {number(gain.value)} an episode{interval}."


def _against_limits(own: EvaluationResult) -> Iterator[Point]:
    for key, sums in own.costs.items():
        cost, limit = mean_of(sums), own.cost_limits[key]
        text = f"It averages {number(cost.value)} an episode, against a limit of "
        text += f"{number(limit, 6)} on that mean."
        status: Status = "good" if is_within(cost.value, limit) else "bad"
        if status == "good" and (len(sums) < MIN_EPISODES or not is_within(cost.high, limit)):
            status, text = "open", f"{text} These episodes cannot rule out a mean above it."
        if over := sum(not is_within(total, limit) for total in sums):
            text += f" {over:,} of {len(sums):,} single episodes had more, up to "
            text += f"{number(sums.max())}."
        else:
            text += " No single episode had more."
        yield Point(status, f"{_LIMITED[status]} the limit on {key}", text)


def is_within(cost: float, limit: float) -> bool:
    return CostReport({"": limit}, {"": cost}, {"": 0.0}).is_within


def _under_stress(found: Robustness, baseline: str) -> Point:
    nominal, *trials = found.trials
    if not trials:
        text = "No sensor was disturbed. To change the environment's arguments, give --vary."
        return Point("open", "Robustness was not tested", text)
    over = [trial for trial in trials if not trial.policy.within_limits]
    behind = sum(trial.gain is not None and trial.gain.high < 0 for trial in trials)
    lowest = min(trials, key=lambda trial: trial.policy.returns.value)
    before, after = (number(trial.policy.returns.value) for trial in (nominal, lowest))
    text = f"The return is lowest with “{lowest.label}”: {after}, from {before}."
    among = f"{len(trials)} stress trial{'s' * (len(trials) > 1)}"
    if over:
        worst = min(over, key=lambda trial: _cost_report(trial.policy, found).rank)
        others = sum(not (trial.baseline and trial.baseline.within_limits) for trial in trials)
        text = f"The worst is “{worst.label}”, where {_costs(worst.policy)}. "
        text += f"The baseline is over a limit in {others} of them, and earns more in {behind}."
        return Point("bad", f"Over a limit in {len(over)} of {among}", text)
    if behind:
        return Point("open", f"Behind {baseline} in {behind} of {among}", text)
    if found.episodes < MIN_EPISODES:
        return Point("open", f"Too few episodes to judge {among}", text)
    if unsure := sum(trial.gain is not None and trial.gain.low < 0 for trial in trials):
        return Point("open", f"Perhaps behind {baseline} in {unsure} of {among}", text)
    held = "Within its limits, and never" if found.cost_limits else "Never"
    return Point("good", f"{held} behind {baseline} in {among}", text)


def _cost_report(score: Score, found: Robustness) -> CostReport:
    means = {key: cost.value for key, cost in score.costs.items()}
    return CostReport(found.cost_limits, means, dict.fromkeys(means, 0.0))


def _costs(score: Score) -> str:
    return joined([f"{key} is {number(cost.value)}" for key, cost in score.costs.items()])


def _drivers(explanation: Explanation, who: str) -> Point:
    shares = {name: share for name, share in explanation.importance.items() if share}
    if not shares:
        return Point("open", f"{who} ignores its inputs", "None of them changes the action.")
    count = min(int(np.searchsorted(np.cumsum([*shares.values()]), _MOSTLY)) + 1, _MAX_NAMED)
    leading = list(shares)[:count]
    total = sum(shares[name] for name in leading)
    title = f"{who} acts mostly on {joined(leading)}"
    subject = "They account" if count > 1 else "That accounts"
    text = f"{subject} for {total:.0%} of what changes the action."
    if total <= 0.5:
        title = f"{who} acts on many inputs"
        text = f"The largest share, {shares[leading[0]]:.0%}, belongs to {leading[0]}."
    if any(set(group) & set(leading) for group in explanation.inseparable):
        text += " Some inputs move together, so their shares cannot be told apart."
    return Point("note", title, text)
