"""What the manifest says about a policy."""

from typing import Any

from tfrl.errors import UsageError
from tfrl.models.base import Model
from tfrl.models.parametric import ParametricQModel
from tfrl.models.q import QModel
from tfrl.origins import origin_of
from tfrl.serving.manifest import Manifest, describe_spaces
from tfrl.serving.names import action_names
from tfrl.serving.signature import Signature
from tfrl.serving.tf_runtime import function_specs
from tfrl.spaces.features import candidates_leaf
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
    spaces, seen = model.spaces, seen_by(model)
    if epsilon is None and isinstance(model, QModel):
        epsilon = float(str(model.epsilon.numpy()))  # 0.05, not its float32 neighbour in full.
    return {
        **describe_spaces(spaces),
        "kept_bounds": seen.kept_bounds(),
        "ranges": seen.ranges.to_dict(),
        "action_names": action_names(spaces),
        "samples_by_default": samples_by_default,
        "epsilon": epsilon,
        "noise": {"uniform": signature.noise.uniform, "normal": signature.noise.normal},
        "state_size": model.state_size,
        "ranks_candidates": isinstance(model, ParametricQModel) and bool(candidates_leaf(spaces)),
    }


def describe_function(traced: Any) -> dict[str, Any]:
    """The types and shapes of a concrete function's keyword inputs and its outputs."""
    return {
        side: {name: spec.to_dict() for name, spec in specs.items()}
        for side, specs in zip(("inputs", "outputs"), function_specs(traced), strict=True)
    }
