"""The settings of the algorithms that learn from logs, and of training from a log."""

import dataclasses

from tfrl.configs.agent import AgentConfig, OffPolicyConfig, OnPolicyConfig, QLearningConfig
from tfrl.configs.algorithms import DQNConfig, TD3Config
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
    learning_rate: float = override(AgentConfig, "learning_rate", 1e-3)
    learning_rate_schedule: str = override(AgentConfig, "learning_rate_schedule", "linear")
    batch_size: int = override(OffPolicyConfig, "batch_size", 256)
    loss: str | None = setting(  # type: ignore[assignment]
        None,
        "Loss on the TD error; none is mse with relative_penalty, else huber.",
        choices=("huber", "mse"),
    )
    n_step: int = override(OffPolicyConfig, "n_step", 1)
    tau: float | None = override(QLearningConfig, "tau", 0.005)
    penalty: float | None = setting(
        None,
        "Weight of the conservative penalty, in reward units; none leaves it to relative_penalty, "
        "or else is 0.25.",
        minimum=0,
    )
    relative_penalty: float = setting(
        0.05,
        "From a log, the conservative penalty's weight, whatever the rewards' scale. It grows with "
        "the episodes' length.",
        minimum=0,
    )

    def validate(self) -> None:
        super().validate()
        is_given = self.relative_penalty != type(self).relative_penalty
        if is_given and (self.penalty is not None or self.in_reward_units):
            raise UsageError(
                "relative_penalty needs scaled rewards, and takes the place of penalty. Leave out "
                "penalty, td_error_clip, loss=huber and scale_rewards=false."
            )

    def _has_reward_units(self) -> bool:
        return self.penalty is not None or super()._has_reward_units()


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParametricDQNConfig(CQLConfig):
    scores_candidates = True

    penalty: float | None = setting(
        None,
        "Weight of the conservative penalty, in reward units; none leaves it to relative_penalty, "
        "or else is 0.5 from a log and 0 online.",
        minimum=0,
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
class BCConfig(AgentConfig):
    learns_from = ("log",)
    imitates = True

    learning_rate: float = override(AgentConfig, "learning_rate", 1e-3)
    max_grad_norm: float | None = override(AgentConfig, "max_grad_norm", 10.0)
    batch_size: int = override(OffPolicyConfig, "batch_size", 256)
    log_std_init: float = override(OnPolicyConfig, "log_std_init", 0.0)
    stop_after: int | None = setting(
        3, "Evaluations without a lower held-out loss that end the run; none for no end.", minimum=1
    )
