"""The settings of the contextual bandit."""

import dataclasses
from typing import Any

from tfrl.configs.agent import AgentConfig, OffPolicyConfig
from tfrl.configs.base import override, setting
from tfrl.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class BanditConfig(OffPolicyConfig):
    learns_from = ("env",)
    inherited = tuple(name for name in AgentConfig.inherited if name != "gamma")

    gamma: float = override(AgentConfig, "gamma", 0.0)
    hidden: tuple[int, ...] = override(AgentConfig, "hidden", (64,))
    learning_rate: float = override(AgentConfig, "learning_rate", 5e-3)
    learning_rate_schedule: str = override(AgentConfig, "learning_rate_schedule", "constant")
    batch_size: int = override(OffPolicyConfig, "batch_size", 32)
    buffer_size: int = override(OffPolicyConfig, "buffer_size", 100_000)
    learning_starts: int = override(OffPolicyConfig, "learning_starts", 0)
    train_every: int = override(OffPolicyConfig, "train_every", 1)
    gradient_steps: int | None = setting(
        None, "Gradient steps in a burst; none for three times train_every.", minimum=1
    )
    n_step: int = override(OffPolicyConfig, "n_step", 1)
    # A rare click is many deviations large, and must stay so.
    max_scaled_return: float | None = override(OffPolicyConfig, "max_scaled_return", None)
    greed: float = setting(
        15.0,
        "How firmly it keeps to the best action after one reward, for each deviation of the "
        "rewards by which another lies behind.",
        minimum=0,
    )
    greed_power: float = setting(
        0.5, "The greed grows as this power of the number of rewards.", minimum=0, maximum=1
    )

    optimism: float = setting(
        0.1,
        "Weight of a made-up high reward for every action, counted in real rewards. It keeps an "
        "action that was hardly tried from being written off.",
        minimum=0,
    )
    shrinkage: float = setting(
        4.0, "Strength of a penalty on weights that fit noise. It fades as rewards come.", minimum=0
    )

    def derived(self) -> dict[str, Any]:
        return super().derived() | {"gradient_steps": 3 * self.train_every}

    def validate(self) -> None:
        super().validate()
        if self.gamma or self.n_step > 1 or self.hindsight:
            raise UsageError(
                "A bandit learns what each decision earns at once, so it takes no gamma, n_step or "
                "hindsight. Where decisions change what follows, use dqn."
            )
