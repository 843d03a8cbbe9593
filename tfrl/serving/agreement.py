"""Measures a quantised policy against its original, and refuses one that falls clearly short."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.models.inputs import Arrays
from tfrl.serving.loading import Export
from tfrl.serving.manifest import Manifest
from tfrl.serving.names import BEST
from tfrl.serving.policy import Policy
from tfrl.serving.runtimes import Program
from tfrl.serving.tensors import common_rows
from tfrl.spaces.leaf import NO_BOUND, Leaf
from tfrl.training.evaluation import EvaluationResult

# Evaluates a policy, each time on the same seeds.
Play = Callable[[Policy], EvaluationResult]
_MIN_AGREEMENT, _MAX_RETURN_LOST = 0.8, 0.05
# A continuous action agrees if it is within this share of its range.
_CLOSE = 0.05
_SURE_ERRORS = 2.0
_PLAYED_ROWS = 512


def compare(
    original: Program, quantised: Program, manifest: Manifest, rows: Arrays, play: Play | None
) -> dict[str, Any]:
    """For the manifest: the agreement on the inputs `rows`, and the returns and costs in `play`."""
    before, after = (_policy(program, manifest) for program in (original, quantised))
    assert before.spaces is not None
    best = BEST * manifest["samples_by_default"]
    expected, got = original.run(rows), quantised.run(rows)
    agrees = [
        _agrees(leaf, expected[best + leaf.name], got[best + leaf.name]).ravel()
        for leaf in before.spaces.action_layout.leaves
    ]
    report: dict[str, Any] = {
        "agreement": float(np.concatenate(agrees).mean()),
        "observations": common_rows(rows),
    }
    falls_short = report["agreement"] < _MIN_AGREEMENT
    advice = " Give env to have its return decide, or leave out quantize."
    if play:
        theirs, ours = play(before), play(after)
        report |= {"episodes": len(ours.returns), "return": ours.mean}
        report |= {"original_return": theirs.mean}
        # Where actions are about as good as each other, they may differ and lose nothing.
        loses = theirs.mean - ours.mean > _MAX_RETURN_LOST * abs(theirs.mean)
        falls_short = loses and (falls_short or _is_surely_positive(theirs.returns - ours.returns))
        if ours.cost_limits:
            report |= {"costs": ours.cost_report.means, "original_costs": theirs.cost_report.means}
            falls_short |= any(
                _is_surely_positive(ours.costs[key] - theirs.costs[key])
                for key, limit in ours.cost_limits.items()
                if ours.costs[key].mean() > limit
            )
        advice = " Leave out quantize."
    if falls_short:
        raise UsageError(f"{summary(report)} That falls short, so nothing was exported.{advice}")
    return report


def summary(report: dict[str, Any]) -> str:
    """What `compare` found, in sentences."""
    text = (
        f"In int8, {report['agreement']:.1%} of the actions agree with the original's, on "
        f"{report['observations']:,} observations."
    )
    if "return" in report:
        text += (
            f" Its return is {report['return']:.5g} against {report['original_return']:.5g}, over "
            f"{report['episodes']} episodes."
        )
    for key, cost in report.get("costs", {}).items():
        text += f" Its {key} is {cost:.4g} against {report['original_costs'][key]:.4g}."
    return text


def played_inputs(program: Program, manifest: Manifest, play: Play) -> Arrays:
    """A sample of the inputs that `program` gets while it plays."""
    rng, sample, keys = np.random.default_rng(0), {}, np.zeros(0)  # type: ignore[var-annotated]

    def recording(arrays: Arrays) -> Arrays:
        nonlocal sample, keys
        keys = np.append(keys, rng.random(common_rows(arrays)))
        kept = np.argsort(keys)[:_PLAYED_ROWS]
        keys = keys[kept]
        sample = {k: np.concatenate([sample.get(k, x[:0]), x])[kept] for k, x in arrays.items()}
        return program.run(arrays)

    play(_policy(dataclasses.replace(program, run=recording), manifest))
    return sample


def _policy(program: Program, manifest: Manifest) -> Policy:
    # Like the agent in an evaluation, it acts on whatever the environment gives.
    return Policy.from_export(Export(program, {}, manifest | {"kept_bounds": []}, 1))


def _agrees(leaf: Leaf, expected: np.ndarray, got: np.ndarray) -> np.ndarray:
    if not leaf.is_box:
        return np.asarray(got == expected)
    expected = expected.astype(float)
    declared = np.minimum(leaf.space.high.astype(float), NO_BOUND) - leaf.space.low
    span = np.where(declared < NO_BOUND / 2, declared, np.ptp(expected, axis=0))
    return np.asarray(np.abs(got - expected) <= _CLOSE * span)


def _is_surely_positive(differences: np.ndarray) -> bool:
    error = np.std(differences) / max(len(differences) - 1, 1) ** 0.5
    return bool(np.mean(differences) > _SURE_ERRORS * error)
