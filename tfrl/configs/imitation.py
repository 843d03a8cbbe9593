"""The settings of the algorithms that imitate in an environment."""

import dataclasses

from tfrl.configs.agent import ActorCriticConfig, AgentConfig, JointLossConfig, OffPolicyConfig
from tfrl.configs.algorithms import PPOConfig, TRPOConfig
from tfrl.configs.base import override, setting
from tfrl.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class GAILConfig(PPOConfig, TRPOConfig):
    """Has the settings of both generators; each reads its own. Shared defaults are PPO's."""

    imitates = True

    generator: str = setting(
        "ppo", "The algorithm that trains the policy.", choices=("ppo", "trpo")
    )
    generator_updates: int = setting(
        1, "Rollouts in a round, each with its update of the policy.", minimum=1
    )
    discriminator_updates: int = setting(
        8, "Gradient steps of the discriminator in a round.", minimum=1
    )
    discriminator_batch_size: int = setting(
        256, "The expert's steps in such a gradient step, and as many of the policy's.", minimum=1
    )
    discriminator_learning_rate: float = setting(
        1e-3, "The discriminator's learning rate, which is constant.", minimum=0
    )
    discriminator_hidden: tuple[int, ...] = setting(
        (64, 64), "Widths of the discriminator's dense layers.", minimum=1
    )
    gradient_penalty: float = setting(
        0.1, "Weight of the discriminator's squared slope between expert and policy.", minimum=0
    )
    normalize_discriminator: bool = setting(
        True, "Standardise the discriminator's inputs by the demonstrations' statistics."
    )
    state_only: bool = setting(
        False, "Compare changes of state, not actions. Demonstrations without actions imply it."
    )

    def validate(self) -> None:
        super().validate()
        if self.gamma == 1:
            raise UsageError("gail needs gamma below 1: an episode's end is rewarded for ever.")
        if self.clip_rewards is not None:
            raise UsageError(
                "gail takes no clip_rewards: it would cut off what an episode's end is worth. "
                "A larger gradient_penalty keeps the learned reward small."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DAggerConfig(AgentConfig):
    needs_teacher = True

    num_envs: int = override(AgentConfig, "num_envs", 8)
    learning_rate: float = override(AgentConfig, "learning_rate", 5e-3)
    learning_rate_schedule: str = override(AgentConfig, "learning_rate_schedule", "linear")
    max_grad_norm: float | None = override(AgentConfig, "max_grad_norm", 10.0)
    rollout_length: int = override(ActorCriticConfig, "rollout_length", 16)
    gradient_steps: int = setting(64, "Gradient steps after each rollout.", minimum=1)
    batch_size: int = override(OffPolicyConfig, "batch_size", 256)
    buffer_size: int = override(OffPolicyConfig, "buffer_size", 100_000)
    log_std_init: float | None = override(JointLossConfig, "log_std_init", None)
    recurrent: str | None = override(JointLossConfig, "recurrent", None)
    recurrent_size: int = override(JointLossConfig, "recurrent_size", 64)
    previous_action: bool = override(JointLossConfig, "previous_action", False)
