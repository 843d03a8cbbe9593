"""What the manifest says about a policy."""

from typing import Any

from tfrl.configs.limits import cost_limits_of
from tfrl.errors import UsageError
from tfrl.models.bandit import BanditModel
from tfrl.models.base import Model
from tfrl.models.parametric import ParametricQModel
from tfrl.models.q import QModel
from tfrl.origins import origin_of
from tfrl.serving.manifest import Manifest, describe_spaces
from tfrl.serving.names import action_names
from tfrl.serving.signature import Signature
from tfrl.serving.tf_runtime import function_specs
from tfrl.spaces.features import candidates_leaf
from tfrl.training.cost_report import cost_report, limits_warning
from tfrl.training.seen import seen_by


def model_and_origin(agent: Any) -> tuple[Model, dict[str, Any] | None]:
    """The model of an agent, or a model itself; and the description of its run, if it has one."""
    if isinstance(agent, Model):
        return agent, None
    if not isinstance(getattr(agent, "model", None), Model):
        raise UsageError(
            "Expected an agent, such as tfrl.load(run_dir) or run.agent, or its model; "
            f"got {agent!r:.60}."
        )
    return agent.model, origin_of(agent)


def describe_policy(signature: Signature, *, samples_by_default: bool) -> Manifest:
    """The features, in order and with their ranges, the actions, how it samples, and the spaces."""
    model, epsilon = signature.model, signature.epsilon
    spaces, seen = signature.spaces, seen_by(model)
    inputs = spaces.observation_layout.names
    samples_by_gaps = epsilon is None and isinstance(model, BanditModel)
    if epsilon is None and isinstance(model, QModel):
        epsilon = float(str(model.epsilon.numpy()))  # 0.05, not its float32 neighbour in full.
    return {
        **describe_spaces(spaces),
        "kept_bounds": [name for name in seen.kept_bounds() if name in inputs],
        "ranges": seen.ranges.to_dict(inputs),
        "action_names": action_names(spaces),
        "samples_by_default": samples_by_default,
        "epsilon": epsilon,
        # How a bandit explores among any number of candidates, for scores in reward units.
        "greed": float(model.greed / model.value_scale) if samples_by_gaps else None,
        "noise": {"uniform": signature.noise.uniform, "normal": signature.noise.normal},
        "has_value": signature.has_value,
        "state_size": model.state_size,
        "ranks_candidates": isinstance(model, ParametricQModel) and bool(candidates_leaf(spaces)),
    }


def describe_limits(agent: Any) -> Manifest:
    """An agent's `cost_limits`, and how its weights stood to them when its run evaluated them."""
    report = cost_report(agent)
    return {
        "cost_limits": dict(cost_limits_of(agent)),
        "costs": report and dict(report.means),
        "within_limits": report and report.is_within,
        "limits_warning": limits_warning(agent),
    }


def describe_function(traced: Any) -> dict[str, Any]:
    """The types and shapes of a concrete function's keyword inputs and its outputs."""
    return {
        side: {name: spec.to_dict() for name, spec in specs.items()}
        for side, specs in zip(("inputs", "outputs"), function_specs(traced), strict=True)
    }
