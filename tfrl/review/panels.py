"""The findings as what each section of a report shows: figures, bars and rows."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrl.analysis import curves
from tfrl.estimators.result import Estimate
from tfrl.review import charts
from tfrl.review.charts import BASELINE, LIMIT, Chart, as_picture
from tfrl.review.explanation import MINOR, Explanation
from tfrl.review.findings import Findings
from tfrl.review.inputs import describe, label_of
from tfrl.review.stress import Robustness, Score, mean_of
from tfrl.review.wording import is_within
from tfrl.training.criterion import Criterion
from tfrl.training.seen import seen_by

_MAX_OUTPUTS, _MAX_CURVES, _MAX_CURVES_EACH, _MAX_CHOICES = 3, 5, 3, 8
_SMOOTHED_EPISODES = 20


class Scale(NamedTuple):
    """Places a number on a bar of the page, in per cent of its width."""

    low: float
    high: float

    @classmethod
    def around(cls, estimates: Any, *marks: float) -> "Scale":
        ends = [x for estimate in estimates for x in dataclasses.astuple(estimate)]
        return cls(*np.nanquantile([*ends, *marks], [0, 1]).tolist())

    def __call__(self, value: float) -> str:
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return f"{3 + 94 * share:.2f}%"


def measures(findings: Findings) -> Iterator[dict[str, Any]]:
    """The return and each cost, for the policy and the baseline."""
    if findings.played:
        own, other = findings.played
        pairs = [("Return", own.returns, other.returns, None)]
        pairs += [(k, own.costs[k], other.costs[k], x) for k, x in own.cost_limits.items()]  # type: ignore[misc]
        for name, ours, theirs, limit in pairs:
            picture = as_picture(charts.spread_chart(ours, theirs, limit))
            means = {"own": mean_of(ours), "other": mean_of(theirs)}
            yield {"name": name, "limit": limit, "picture": picture, **means}


def learning(findings: Findings, step: int | None) -> list[Chart]:
    """The return, the costs that the run limited, what picked its best policy, and any loss."""
    run = findings.run
    best_by = Criterion(run.record["run"].get("best_by", "return")).name
    names = ["return", *run.record.get("plotted", ()), best_by]
    names += [x for x in curves.episode_metrics(run) if curves.limit_on(run, x) is not None]
    is_estimated = not run.record["has_env"]
    losses = [name for name in curves.logged_metrics(run) if "loss" in name][:1] * is_estimated
    window = max(_SMOOTHED_EPISODES, len(run.episodes.get("step", ())) // 50)
    drawn = {}
    for name in dict.fromkeys(names + losses):
        training = curves.training_curve(run, name, "steps")
        evaluation = curves.evaluation_curve(run, name, "steps")
        if len(training.x) or len(evaluation.x):
            drawn[name] = curves.smoothed(training, 1 if name in losses else window), evaluation
    titles = {
        "return": "Discounted return, estimated" if is_estimated else "Return",
        "win": "Games won",
    }
    across = "updates" if "log" in run.record else "steps of training"
    width = 3.7 if len(drawn) > 2 else 4.6
    return [
        Chart(
            titles.get(name, name),
            as_picture(charts.learning_chart(*pair, step, _levels(findings, name), width)),
            across,
        )
        for name, pair in drawn.items()
    ]


def action_shares(findings: Findings) -> Iterator[dict[str, Any]]:
    """From a log: how often the policy and the log take each action, in the same states."""
    if findings.logged_action is None:
        return
    probe = next(iter(findings.explanations.values())).probe
    action = probe.answer(probe.states)
    for output in probe.outputs[:_MAX_OUTPUTS]:
        own, other = output.read(action), output.read(findings.logged_action)
        if output.labels is None:
            yield {"name": output.name, "picture": as_picture(charts.histogram_chart(own, other))}
            continue
        values, counts = np.unique([own, other], return_counts=True)
        commonest = values[np.argsort(-counts, kind="stable")[:_MAX_CHOICES]]
        bars = [(label_of(output, x), np.mean(own == x), np.mean(other == x)) for x in commonest]
        yield {"name": output.name, "bars": bars, "agreement": np.mean(own == other)}


def responses(explanation: Explanation) -> Iterator[Chart]:
    """The action against each leading input, and against two of them together."""
    leading = [x for x in explanation.leading() if explanation.importance[x.name] >= MINOR]
    parts = [part for part, shares in explanation.by_action.items() if any(shares.values())]
    # Two parts, such as a switch and a dial, are both shown, against fewer inputs.
    shown = leading[: _MAX_CURVES_EACH if len(parts) == 2 else _MAX_CURVES]
    # A map has more to show of numbers than of categories.
    pair = tuple(x.name for x in sorted(shown[:3], key=lambda x: x.labels is not None)[:2])
    views = [*((x.name,) for x in shown), *[pair] * (len(pair) == 2)]
    found = {inputs: explanation.response(*inputs) for inputs in views}
    drawn = [(inputs, explanation.most_moved_by(*inputs)) for inputs in views]
    if len(parts) == 2:
        drawn = sorted(((x, part) for part in parts for x in views), key=lambda x: len(x[0]))
    for inputs, part in drawn:
        axes = charts.new_chart(3.7, 2.2)
        legend = charts.draw_response(axes, found[inputs], part)
        across = " across, ".join(inputs) + " upwards" * (len(inputs) > 1)
        title = "Action" if part == "action" else f"Action: {part}"
        yield Chart(title, as_picture(axes), across, legend)


def trained_ranges(findings: Findings, policy: str) -> dict[str, tuple[float, float]]:
    """The lowest and the highest value of each input in training, where the run recorded them."""
    agent = getattr(findings.agent, "agents", {}).get(policy, findings.agent)
    seen, probe = seen_by(agent.model).ranges.by_feature(), findings.explanations[policy].probe
    # The user may have renamed them, and the memory comes last.
    pairs = zip(describe(agent.spaces, False, None)[0], probe.inputs, strict=False)
    return {x.name: seen[own.name] for own, x in pairs if own.name in seen and x.labels is None}


def stress_columns(found: Robustness) -> Iterator[dict[str, Any]]:
    """The return and each cost: a scale, and for each trial the policy's and the baseline's."""
    for key, limit in [(None, None), *found.cost_limits.items()]:
        cells = [(_measure(x.policy, key), _measure(x.baseline, key)) for x in found.trials]
        scale = Scale.around([x for cell in cells for x in cell], *[limit] * (limit is not None))  # type: ignore[arg-type]
        if limit is None:
            flags = ["behind" * bool(x.gain and x.gain.high < 0) for x in found.trials]
        else:
            flags = ["over" * (not is_within(own.value, limit)) for own, _ in cells]
        yield {
            "name": key or "Return",
            "limit": limit,
            "scale": scale,
            "cells": cells,
            "flags": flags,
        }


def _measure(score: Score | None, key: str | None) -> Estimate:
    assert score is not None
    return score.returns if key is None else score.costs[key]


def _levels(findings: Findings, metric: str) -> dict[str, float]:
    """The baseline's and the limit's, by colour, for a learning curve."""
    run, played, levels = findings.run, findings.played, {}
    if (limit := curves.limit_on(run, metric)) is not None:
        levels[LIMIT] = limit
    key = metric.removeprefix("info.")
    # A run has the sum of a key only where it limited it, and else the last step's value.
    if played and run.record["has_env"] and (key in played[1].cost_limits) == (limit is not None):
        levels[BASELINE] = Criterion(key).score(played[1].means())
    elif not played and metric == "return" and "logged" in run.evaluations:
        levels[BASELINE] = run.evaluations["logged"][-1]
    return {colour: level for colour, level in levels.items() if np.isfinite(level)}
