"""The settings of each algorithm that learns from an environment."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from tfrl.configs.agent import (
    ActorCriticConfig,
    AgentConfig,
    EpsilonGreedyConfig,
    JointLossConfig,
    OffPolicyConfig,
    OnPolicyConfig,
    QLearningConfig,
)
from tfrl.configs.base import override, setting
from tfrl.configs.limits import CostLimitsConfig
from tfrl.configs.schedules import SCHEDULES
from tfrl.configs.sizes import LARGE, by_size
from tfrl.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2CConfig(JointLossConfig):
    rollout_length: int = override(JointLossConfig, "rollout_length", 5)
    learning_rate: float = override(AgentConfig, "learning_rate", 7e-4)
    optimizer: str = override(AgentConfig, "optimizer", "rmsprop")
    normalize_advantages: bool = override(JointLossConfig, "normalize_advantages", False)
    advantage: str = setting("n_step", "The advantage estimator.", choices=("n_step", "gae"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(JointLossConfig, CostLimitsConfig):
    rollout_length: int = override(JointLossConfig, "rollout_length", 256)
    learning_rate_schedule: str | None = setting(  # type: ignore[assignment]
        None,
        "How the learning rate moves to its final value; none for linear with a memory or "
        "cost_limits, and else constant.",
        choices=SCHEDULES,
    )
    epochs: int = setting(10, "Passes over each batch.", minimum=1)
    minibatch_size: int = setting(64, "Steps in a gradient step, at most.", minimum=1)
    clip_range: float = setting(0.2, "How far the probability ratio may leave 1.", above=0)
    clip_range_schedule: str = setting(
        "constant", "How the clip range falls towards zero.", choices=SCHEDULES
    )
    value_clip_range: float | None = setting(None, "How far values may move a batch.", above=0)
    target_kl: float | None = setting(
        None, "End a batch's epochs once the KL passes 1.5 times this.", above=0
    )
    recompute_advantages: bool = setting(False, "Estimate advantages anew before each epoch.")
    sequence_length: int = setting(
        32, "Longest run of steps that a recurrent policy is trained through.", minimum=1
    )

    @classmethod
    def _taught(cls, others: Mapping[str, Any]) -> dict[str, Any]:
        # An update moves a policy by a share of its noise, so a careful one needs more updates.
        length = others.get("rollout_length", max(1, cls.rollout_length // 4))
        return super()._taught(others) | {"rollout_length": length}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TRPOConfig(OnPolicyConfig):
    num_envs: int = override(AgentConfig, "num_envs", 2)
    rollout_length: int = override(OnPolicyConfig, "rollout_length", 1024)
    learning_rate: float = override(AgentConfig, "learning_rate", 1e-3)
    max_grad_norm: float | None = override(AgentConfig, "max_grad_norm", None)
    max_kl: float = setting(0.01, "Bound on the mean KL of a policy step.", above=0)
    cg_steps: int = setting(15, "Conjugate-gradient iterations.", minimum=1)
    cg_damping: float = setting(0.1, "Added to the Fisher matrix's diagonal.", minimum=0)
    line_search_steps: int = setting(10, "Step sizes that the line search tries.", minimum=1)
    line_search_shrink: float = setting(0.8, "Ratio between those sizes.", above=0, below=1)
    critic_epochs: int = setting(10, "The critic's passes over each batch.", minimum=1)
    critic_batch_size: int = setting(128, "Steps in a gradient step of the critic.", minimum=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ACERConfig(ActorCriticConfig):
    rollout_length: int = override(ActorCriticConfig, "rollout_length", 20)
    learning_rate: float = override(AgentConfig, "learning_rate", 7e-4)
    max_grad_norm: float | None = override(AgentConfig, "max_grad_norm", 10.0)
    gae_lambda: float = override(ActorCriticConfig, "gae_lambda", 1.0)
    entropy_coef: float = override(ActorCriticConfig, "entropy_coef", 0.01)
    value_coef: float = override(JointLossConfig, "value_coef", 0.5)
    buffer_size: int = override(OffPolicyConfig, "buffer_size", 50_000)
    learning_starts: int = setting(1000, "Steps before the replay is used.", minimum=0)
    replay_ratio: float = setting(4.0, "Replayed batches for each new one.", minimum=0)
    importance_clip: float = setting(10.0, "Where importance weights are truncated.", above=0)
    trust_region: float | None = setting(
        1.0, "Bound on the linearised KL from the average policy; none for no bound.", minimum=0
    )
    tau: float = override(QLearningConfig, "tau", 0.01)


@dataclasses.dataclass(frozen=True, kw_only=True)
class IMPALAConfig(JointLossConfig):
    rollout_length: int = override(JointLossConfig, "rollout_length", 20)
    learning_rate: float = override(AgentConfig, "learning_rate", 7e-4)
    gae_lambda: float = override(ActorCriticConfig, "gae_lambda", 1.0)
    entropy_coef: float = override(ActorCriticConfig, "entropy_coef", 0.01)
    normalize_advantages: bool = override(JointLossConfig, "normalize_advantages", False)
    importance_clip: float = override(ACERConfig, "importance_clip", 1.0)
    trace_clip: float = setting(1.0, "Where the weights of the trace are truncated.", above=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NStepQConfig(QLearningConfig):
    num_envs: int = override(AgentConfig, "num_envs", 16)
    activation: str = override(AgentConfig, "activation", "relu")
    # High, because 80 steps give only one gradient step.
    learning_rate: float = override(AgentConfig, "learning_rate", 3e-3)
    max_grad_norm: float | None = override(AgentConfig, "max_grad_norm", 10.0)
    target_update_every: int = override(QLearningConfig, "target_update_every", 2000)
    rollout_length: int = override(ActorCriticConfig, "rollout_length", 5)
    target_horizon: str = setting(
        "n_step",
        "Bootstrap at the end of the rollout, or after every step.",
        choices=("n_step", "one_step"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PQNConfig(EpsilonGreedyConfig):
    num_envs: int = override(AgentConfig, "num_envs", 16)
    hidden: tuple[int, ...] = override(AgentConfig, "hidden", (128, 128))
    activation: str = override(AgentConfig, "activation", "relu")
    layer_norm: bool = override(AgentConfig, "layer_norm", True)
    learning_rate: float = override(AgentConfig, "learning_rate", 1e-3)
    max_grad_norm: float | None = override(AgentConfig, "max_grad_norm", 10.0)
    loss: str = override(EpsilonGreedyConfig, "loss", "mse")
    rollout_length: int = override(ActorCriticConfig, "rollout_length", 32)
    gae_lambda: float = override(ActorCriticConfig, "gae_lambda", 0.65)
    epochs: int = override(PPOConfig, "epochs", 2)
    minibatch_size: int = override(PPOConfig, "minibatch_size", 64)
    recurrent: str | None = override(PPOConfig, "recurrent", None)
    recurrent_size: int = override(PPOConfig, "recurrent_size", 64)
    previous_action: bool = override(PPOConfig, "previous_action", False)
    sequence_length: int = override(PPOConfig, "sequence_length", 16)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(OffPolicyConfig, QLearningConfig, CostLimitsConfig):
    hidden: tuple[int, ...] = by_size(AgentConfig, "hidden", (128, 128), (256, 256), (256, 256))
    # Together they bear a higher rate, and an action of many choices needs them.
    layer_norm: bool = by_size(AgentConfig, "layer_norm", True, True, False)
    dueling: bool = by_size(QLearningConfig, "dueling", True, True, False)
    learning_rate: float = by_size(AgentConfig, "learning_rate", 2e-3, 1e-3, 5e-4)
    learning_rate_schedule: str = override(AgentConfig, "learning_rate_schedule", "linear")
    max_grad_norm: float | None = override(AgentConfig, "max_grad_norm", 10.0)
    # The Huber loss takes the large errors at rare episode ends for outliers, and learns past them.
    loss: str = override(QLearningConfig, "loss", "mse")
    batch_size: int = override(OffPolicyConfig, "batch_size", 64)
    buffer_size: int = override(OffPolicyConfig, "buffer_size", 100_000)
    train_every: int = by_size(OffPolicyConfig, "train_every", 16, 32, 32)
    gradient_steps: int | None = override(OffPolicyConfig, "gradient_steps", 8)
    n_step: int = by_size(OffPolicyConfig, "n_step", 5, 3, 3)
    target_update_every: int = by_size(QLearningConfig, "target_update_every", 250, 500, 500)
    epsilon_fraction: float = by_size(QLearningConfig, "epsilon_fraction", 0.1, 0.2, 0.2)
    quantiles: int | None = setting(
        None, "Learn this many quantiles of the return instead of its mean.", minimum=1
    )
    shrinkage: float | None = setting(
        None,
        "From a log, the strength of a penalty on weights that fit noise; none for 1 with "
        "normalize_rewards, unless the network normalises its layers.",
        minimum=0,
    )

    @classmethod
    def _taught(cls, others: Mapping[str, Any]) -> dict[str, Any]:
        # With these of a smaller task, Q swings by more than the margin that holds it.
        calm = cls().sized(LARGE).to_dict() | {k: v for k, v in others.items() if v is not None}
        return super()._taught(others) | {k: calm[k] for k in ("layer_norm", "learning_rate")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriticsConfig(OffPolicyConfig, CostLimitsConfig):
    """Off-policy actor-critics."""

    critics: int = setting(
        2,
        "Critics; targets use the lowest of their values, or in sac with Discrete actions their "
        "mean. For crossq, see pessimism.",
        minimum=1,
    )
    critic_learning_rate: float | None = override(ActorCriticConfig, "critic_learning_rate", None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContinuousControlConfig(CriticsConfig):
    """Those of them whose critics have targets."""

    hidden: tuple[int, ...] = by_size(AgentConfig, "hidden", (64, 64), (128, 128), (256, 256))
    batch_size: int = by_size(OffPolicyConfig, "batch_size", 128, 128, 256)
    # A high rate has to fall, or the last policy is a matter of luck.
    learning_rate_schedule: str = by_size(
        AgentConfig, "learning_rate_schedule", "linear", "constant", "constant"
    )
    tau: float = by_size(QLearningConfig, "tau", 0.02, 0.01, 0.005)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3Config(ContinuousControlConfig):
    learning_rate: float = override(AgentConfig, "learning_rate", 1e-3)
    noise: str = setting(
        "gaussian",
        "Exploration noise: independent or Ornstein-Uhlenbeck.",
        choices=("gaussian", "ou"),
    )
    noise_std: float = setting(0.1, "Its deviation, where the bounds span -1 to 1.", minimum=0)
    ou_theta: float = setting(
        0.15, "Share of Ornstein-Uhlenbeck noise that fades each step.", above=0, maximum=1
    )
    policy_delay: int = setting(2, "Critic steps for each step of the policy.", minimum=1)
    target_noise_std: float = setting(0.2, "Noise that smooths the target's action.", minimum=0)
    target_noise_clip: float = setting(0.5, "Limit on that noise.", minimum=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPGConfig(TD3Config):
    critics: int = override(TD3Config, "critics", 1)
    policy_delay: int = override(TD3Config, "policy_delay", 1)
    target_noise_std: float = override(TD3Config, "target_noise_std", 0.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaxEntropyConfig(CriticsConfig):
    """Those that maximise the policy's entropy beside the return."""

    temperature: float | None = setting(
        None,
        "Weight of the entropy, in the critics' units, and where tuning starts; none for 2% of the "
        "returns' deviation, or without normalize_rewards for 1.",
        above=0,
    )
    tune_temperature: bool = setting(True, "Adjust the temperature towards target_entropy.")
    target_entropy: float | None = setting(
        None,
        "The entropy to keep; none for -(action size) in sac and a third of that in crossq. For "
        "choices, none falls from 30% to 2% of the largest possible entropy in half of the run; "
        "from 80% for an untrained policy with Discrete actions.",
    )

    def derived(self) -> dict[str, Any]:
        # A reward is a small part of a return's deviation, and the entropy must not drown it.
        temperature = 0.02 * self.return_spread if self.normalize_rewards else 1.0
        return super().derived() | {"temperature": temperature}

    def validate(self) -> None:
        super().validate()
        if self.target_entropy is not None and not self.tune_temperature:
            raise UsageError("target_entropy has no effect unless tune_temperature is true.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(ContinuousControlConfig, MaxEntropyConfig):
    learning_rate: float = by_size(AgentConfig, "learning_rate", 2e-3, 1e-3, 3e-4)
    learning_starts: int = by_size(OffPolicyConfig, "learning_starts", 200, 1000, 1000)
    # These are open for the sake of Discrete actions; see `SAC.open_defaults`.
    n_step: int = by_size(OffPolicyConfig, "n_step", 1, 1, 1)
    layer_norm: bool = by_size(AgentConfig, "layer_norm", False, False, False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CrossQConfig(MaxEntropyConfig):
    learns_from = ("env",)
    # Batch normalisation keeps the critics' noise near 1, which would drown returns of that size.
    return_spread = 50.0
    optimizer_defaults: ClassVar = {"adam": {"beta_1": 0.5}}

    hidden: tuple[int, ...] = by_size(AgentConfig, "hidden", (64, 64), (128, 128), (128, 128))
    learning_rate: float = override(AgentConfig, "learning_rate", 2e-3)
    # At a constant rate, critics without a target keep swinging.
    learning_rate_schedule: str = override(AgentConfig, "learning_rate_schedule", "linear")
    policy_delay: int = override(TD3Config, "policy_delay", 3)
    # Half the paper's, because the critics see each transition's two observations.
    batch_size: int = override(OffPolicyConfig, "batch_size", 128)
    # After a short warm-up, it settles on the first gait that it finds.
    learning_starts: int = by_size(OffPolicyConfig, "learning_starts", 200, 5000, 5000)
    n_step: int = override(OffPolicyConfig, "n_step", 2)
    categorical: bool = setting(True, "Critics learn by cross-entropy over a range of values.")
    weight_norm: bool = setting(
        True, "Hidden units have weights of length 1, and are normalised before their activation."
    )
    pessimism: float = setting(
        1.0,
        "Values lie this far from the critics' mean (0) to their lowest (1).",
        minimum=0,
        maximum=1,
    )
