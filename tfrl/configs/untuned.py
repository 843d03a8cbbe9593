"""Defaults for a new run of a stock network on a task that has no preset."""

from collections.abc import Mapping
from typing import Any

from tfrl.configs.algorithms import CrossQConfig
from tfrl.configs.learner import LearnerConfig

_SCALED_REWARDS = {"normalize_rewards": True, "max_scaled_return": 5.0}
# In deviations of the return. A reward is a small part of one, and the entropy must not drown it.
_TEMPERATURE = 0.02
_BURSTS = {"train_every": 20, "gradient_steps": 20}


def untuned_defaults(config: type[LearnerConfig], given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that free a run from the task's units. No `given` setting changes its meaning."""
    fields = config.fields()
    defaults: dict[str, Any] = {"normalize_observations": True}
    if not any(name in given for name in (*config.in_units_of_reward, "normalize_rewards")):
        defaults |= _SCALED_REWARDS | for_scaled_values(config)
    if all(name in fields and fields[name].default == 1 and name not in given for name in _BURSTS):
        defaults |= _BURSTS
    # At a constant rate a greedy policy keeps swinging, and so do critics without a target.
    swings = "epsilon_fraction" in fields or issubclass(config, CrossQConfig)
    if swings and not any("learning_rate" in name for name in given):
        defaults["learning_rate_schedule"] = "linear"
    return {name: value for name, value in defaults.items() if name in fields}


def for_scaled_values(config: type[LearnerConfig]) -> dict[str, Any]:
    """Defaults that suit values in units of the returns' spread."""
    return {"temperature": _TEMPERATURE * config.return_spread}
