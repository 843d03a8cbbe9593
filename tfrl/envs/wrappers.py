"""What an environment's wrappers do to its action mask and to the inputs of its policy."""

import itertools
import logging
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.vector import VectorActionWrapper, VectorObservationWrapper, VectorWrapper

from tfrl.envs.state.parts import layers_of, package_of
from tfrl.envs.vector import Envs
from tfrl.errors import UsageError

_NORMALIZERS: dict[str, Any] = {
    "normalize_observations": (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation),
    "normalize_rewards": (wrappers.NormalizeReward, wrappers.vector.NormalizeReward),
}


def wrapper_names(env: Any) -> list[str]:
    """Innermost first, without those that only check."""
    kinds = gymnasium.Wrapper | VectorWrapper
    names = [type(layer).__name__ for layer in _all_layers(env) if isinstance(layer, kinds)]
    return [name for name in reversed(names) if name not in ("OrderEnforcing", "PassiveEnvChecker")]


def check_wrappers(env: Any, envs: Envs) -> None:
    """Refuses a lost or a wrong mask. Marks `envs.spaces` if a wrapper normalises observations."""
    layers = _all_layers(env)
    if envs.mask_source:
        _require_mask_of_outermost_actions(layers, envs.mask_source)
    elif envs.spaces.mask_size:
        _require_no_hidden_mask(layers)
    for (setting, kinds), layer in itertools.product(_NORMALIZERS.items(), layers):
        if isinstance(layer, kinds) and layer.update_running_mean:
            envs.spaces.normalized_outside |= setting == "normalize_observations"
            logging.getLogger("tfrl").warning(
                "Each copy of Gymnasium's %s keeps its own statistics, which are no part of the "
                "policy. Use %s=True in its place.",
                type(layer).__name__,
                setting,
            )


def _all_layers(env: Any) -> list[Any]:
    """`layers_of`, and below a vector environment those of the first one that it steps."""
    layers = layers_of(env)
    inner = getattr(layers[-1], "envs", None) if hasattr(layers[-1], "num_envs") else None
    return layers + layers_of(inner[0]) if inner else layers


def _require_no_hidden_mask(layers: list[Any]) -> None:
    for outer, inner in itertools.pairwise(layers):
        if _observes_mask(inner) and not _observes_mask(outer):
            raise UsageError(
                f"{type(outer).__name__} hides the observation's action_mask, so the policy would "
                "take forbidden actions. Leave it out, since tfrl takes a Dict observation as it "
                "is, or give the mask as info['action_mask'] or by a method action_masks()."
            )


def _observes_mask(layer: Any) -> bool:
    space = getattr(layer, "single_observation_space", layer.observation_space)
    return isinstance(space, gymnasium.spaces.Dict) and "action_mask" in space.spaces


def _require_mask_of_outermost_actions(layers: list[Any], source: str) -> None:
    for layer in itertools.takewhile(lambda layer: not _may_write_mask(layer, source), layers):
        changes_actions = isinstance(layer, gymnasium.ActionWrapper | VectorActionWrapper)
        if changes_actions and not isinstance(layer, wrappers.StickyAction):
            raise UsageError(
                f"{type(layer).__name__} changes actions, but the action mask is about those of "
                "the environment below it. Let it, or a wrapper around it, give the mask of its "
                f"own actions in the same way: by its {source}."
            )


def _may_write_mask(layer: Any, source: str) -> bool:
    if source == "method":
        return hasattr(layer, "action_masks")
    changes_observations = isinstance(
        layer, gymnasium.ObservationWrapper | VectorObservationWrapper
    )
    own_classes = [kind for kind in type(layer).__mro__ if package_of(kind) != "gymnasium"]
    has_own_reset = any("reset" in vars(kind) for kind in own_classes)
    return has_own_reset or (changes_observations and source == "observation")
