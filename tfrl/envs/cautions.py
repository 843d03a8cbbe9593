"""Warnings about environments that train, but not on quite the task that their author meant."""

import itertools
import logging
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.vector import VectorActionWrapper

from tfrl.envs.state.parts import layers_of
from tfrl.spaces.description import Spaces

_NORMALIZERS: dict[str, Any] = {
    "normalize_observations": (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation),
    "normalize_rewards": (wrappers.NormalizeReward, wrappers.vector.NormalizeReward),
}
_log = logging.getLogger("tfrl")


def all_layers(env: Any) -> list[Any]:
    """`layers_of`, and below a vector environment those of the first one that it steps."""
    layers = layers_of(env)
    inner = getattr(layers[-1], "envs", None) if hasattr(layers[-1], "num_envs") else None
    return layers + layers_of(inner[0]) if inner else layers


def wrapper_names(env: Any) -> list[str]:
    """Innermost first, without those that only check."""
    kinds = gymnasium.Wrapper | gymnasium.vector.VectorWrapper
    names = [type(layer).__name__ for layer in all_layers(env) if isinstance(layer, kinds)]
    return [name for name in reversed(names) if name not in ("OrderEnforcing", "PassiveEnvChecker")]


def warn_about_wrappers(env: Any, spaces: Spaces) -> None:
    layers = all_layers(env)
    for setting, kinds in _NORMALIZERS.items():
        for layer in layers:
            if isinstance(layer, kinds) and layer.update_running_mean:
                _log.warning(
                    "Each copy of Gymnasium's %s keeps its own statistics, so evaluation and "
                    "exports see other values than training. Use %s=True in its place.",
                    type(layer).__name__,
                    setting,
                )
    if spaces.mask_size and not spaces.masked:
        hiding = [a for a, b in itertools.pairwise(layers) if _hides_mask(a, b)]
        if hiding:
            _log.warning(
                "%s hides the observation's action_mask, so no action is masked. Give the mask as "
                "info['action_mask'] or by a method action_masks().",
                type(hiding[0]).__name__,
            )
    elif spaces.masked and (changing := _wrappers_that_change_actions_above_mask(layers)):
        _log.warning(
            "%s changes actions, but the action mask may be that of the environment below it. The "
            "mask must be about the outermost actions.",
            type(changing[0]).__name__,
        )


def _hides_mask(outer: Any, inner: Any) -> bool:
    return _observes_mask(inner) and not _observes_mask(outer)


def _observes_mask(layer: Any) -> bool:
    space = getattr(layer, "single_observation_space", layer.observation_space)
    return isinstance(space, gymnasium.spaces.Dict) and "action_mask" in space.spaces


def _wrappers_that_change_actions_above_mask(layers: list[Any]) -> list[Any]:
    found = []
    for layer in layers:
        if hasattr(layer, "action_masks"):
            break
        is_changing = isinstance(layer, gymnasium.ActionWrapper | VectorActionWrapper)
        if is_changing and not isinstance(layer, wrappers.StickyAction):
            found.append(layer)
    return found
