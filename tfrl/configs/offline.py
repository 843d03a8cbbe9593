"""The settings of the algorithms that learn from logs, and of training from a log."""

import dataclasses

from tfrl.configs.agent import AgentConfig, OffPolicyConfig, OnPolicyConfig, QLearningConfig
from tfrl.configs.algorithms import ContinuousControlConfig, DQNConfig, TD3Config
from tfrl.configs.base import override, setting
from tfrl.configs.ope import LogConfig
from tfrl.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(LogConfig):
    """Which log or demonstrations to train from, and how held-out episodes are used."""

    data: str | None = setting(None, "Train from this log: a file, a folder or minari:ID.")
    demos: str | None = setting(None, "An expert's episodes for gail or bc: an .npz file or a log.")
    prefill: str | None = setting(
        None, "A log or demonstrations that an off-policy run learns from beside its own steps."
    )
    demo_episodes: int | None = setting(
        None, "Use only the first so many demonstrations; none for all.", minimum=1
    )
    held_out: float = setting(
        0.1,
        "Share of the log's episodes that is kept out, to pick the best model.",
        minimum=0,
        below=1,
    )
    accept_changed_data: bool = setting(
        False, "Go on from a run although its log now reads differently. Asked for each time."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CQLConfig(DQNConfig):
    hidden: tuple[int, ...] = override(AgentConfig, "hidden", (64, 64))
    layer_norm: bool = override(AgentConfig, "layer_norm", False)
    dueling: bool = override(QLearningConfig, "dueling", False)
    learning_rate: float = override(AgentConfig, "learning_rate", 1e-3)
    batch_size: int = override(OffPolicyConfig, "batch_size", 256)
    train_every: int = override(OffPolicyConfig, "train_every", 32)
    n_step: int = override(OffPolicyConfig, "n_step", 1)
    target_update_every: int = override(QLearningConfig, "target_update_every", 500)
    epsilon_fraction: float = override(QLearningConfig, "epsilon_fraction", 0.2)
    tau: float | None = override(QLearningConfig, "tau", 0.005)
    penalty: float | None = setting(
        None,
        "Weight of the conservative penalty, in reward units; none leaves it to relative_penalty.",
        minimum=0,
    )
    relative_penalty: float | None = setting(
        None,
        "That weight whatever the rewards' scale; none for the algorithm's own, which from a log "
        "is 0.05. There it grows with the episodes' length.",
        minimum=0,
    )

    def validate(self) -> None:
        super().validate()
        if self.penalty is not None and self.relative_penalty is not None:
            raise UsageError("Give either penalty, which is in reward units, or relative_penalty.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParametricDQNConfig(CQLConfig):
    scores_candidates = True

    loss: str | None = setting(  # type: ignore[assignment]
        None,
        "Loss on the TD error; none for mse, or from a log of long episodes for huber.",
        choices=("huber", "mse"),
    )
    target: str = setting(
        "max", "Bootstrap from the best next action, or the logged one.", choices=("max", "sarsa")
    )

    def validate(self) -> None:
        super().validate()
        if self.dueling or self.quantiles:
            raise UsageError("parametric_dqn scores each candidate alone: no dueling or quantiles.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3BCConfig(TD3Config):
    learning_rate: float = override(AgentConfig, "learning_rate", 3e-4)
    q_weight: float = setting(2.5, "Weight of the critic against cloning the log.", minimum=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQLConfig(OffPolicyConfig):
    """The settings of `IQL`.

    Examples:
        >>> IQLConfig(expectile=0.9).expectile
        0.9
    """

    learning_rate_schedule: str = override(AgentConfig, "learning_rate_schedule", "linear")
    hidden: tuple[int, ...] = override(AgentConfig, "hidden", (128, 128))
    tau: float = override(QLearningConfig, "tau", 0.02)
    critics: int = override(ContinuousControlConfig, "critics", 2)
    expectile: float = setting(
        0.7, "Which expectile of Q the value learns: 0.5 is the mean.", above=0, below=1
    )
    inverse_temperature: float = setting(
        2.0, "How much more the policy copies an action for each deviation of advantage.", minimum=0
    )
    max_weight: float = setting(100.0, "Limit on an action's weight.", above=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCConfig(AgentConfig):
    learns_from = ("log",)
    imitates = True

    learning_rate: float = override(AgentConfig, "learning_rate", 1e-3)
    max_grad_norm: float | None = override(AgentConfig, "max_grad_norm", 10.0)
    batch_size: int = override(OffPolicyConfig, "batch_size", 256)
    log_std_init: float | None = override(OnPolicyConfig, "log_std_init", None)
    stop_after: int | None = setting(
        3, "Evaluations without a lower held-out loss that end the run; none for no end.", minimum=1
    )
