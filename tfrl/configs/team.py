"""Settings for PettingZoo games, in which several agents act."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfrl.configs.algorithms import PPOConfig
from tfrl.configs.base import Config, setting
from tfrl.errors import UsageError, suggest

# What a setting holds where the user gave an object or `module:name` for it.
CUSTOM = "custom"
_GROUPINGS = ("auto", "shared", "separate")
# Where PPO's own defaults give way, whatever the game.
_PPO_DEFAULTS: dict[str, dict[str, Any]] = {
    # Teammates' exploration makes each step's advantage noisy, so batches are large and the
    # horizon short. With a gamma of 0.99, simple_spread hardly learns from such batches.
    "central_critic": {
        "gamma": 0.95,
        "num_envs": 16,
        "rollout_length": 128,
        "minibatch_size": 512,
        "learning_rate": 1e-3,
    },
    # Exploration must last, or the policy meets only its own best moves. Standardised
    # advantages would blow up the noise between equal moves, and drown the entropy bonus.
    "self_play": {
        "steps": 1_000_000,
        "num_envs": 64,
        "rollout_length": 64,
        "minibatch_size": 512,
        "epochs": 4,
        "hidden": (128, 128),
        "activation": "relu",
        "learning_rate": 1e-3,
        "learning_rate_schedule": "linear",
        "entropy_coef": 0.1,
        "normalize_advantages": False,
    },
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TeamConfig(Config):
    """Which policies play a game, and against whom."""

    policies: str | None = setting(
        None,
        "A game's policies: shared, separate, or module:function from an agent to a policy's "
        "name. With auto, agents whose spaces agree share one.",
    )
    frozen: tuple[str, ...] = setting(
        (), "Policies that do not learn. They keep their first weights, or opponent plays them."
    )
    central_critic: bool = setting(False, "PPO's critic sees the state of the whole game (MAPPO).")
    self_play: bool = setting(False, "Also play earlier policies, from either side.")
    opponent: str | None = setting(
        None,
        "Who plays the frozen policies, or else the other side in evaluation: random, a run, or "
        "module:function of an observation and a mask. Self-play takes random.",
    )
    pool_size: int = setting(10, "Earlier policies that self-play keeps.", minimum=2)
    pool_every: int | None = setting(
        None, "Steps between additions to that pool; none for ten a run.", minimum=1
    )
    pool_share: float = setting(
        0.5, "Share of self-play's games that are against the pool.", minimum=0, maximum=1
    )
    random_opening: int = setting(
        3, "Each game of self-play opens with 0 to this many random steps.", minimum=0
    )

    def validate(self) -> None:
        super().validate()
        if self.policies not in (None, CUSTOM, *_GROUPINGS):
            raise UsageError(
                f"policies must be {', '.join(_GROUPINGS)} or a function from an agent to a "
                f"policy's name, got {self.policies!r}.{suggest(str(self.policies), _GROUPINGS)}"
            )
        if self.self_play and self.frozen:
            raise UsageError("Give either self_play or frozen: in self-play every policy learns.")


def game_defaults(config: type[Config], given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the `given` settings bring. A subclass of PPO keeps any that it redeclares."""
    if not issubclass(config, PPOConfig):
        return {}
    ours, stock = config.fields(), PPOConfig.fields()
    return {
        name: value
        for mode, defaults in _PPO_DEFAULTS.items()
        if given.get(mode)
        for name, value in defaults.items()
        if name not in stock or ours[name].default == stock[name].default
    }
