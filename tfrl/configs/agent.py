"""Settings that several algorithms share."""

import dataclasses
from typing import Any, ClassVar

from tfrl.configs.base import override, setting
from tfrl.configs.encode import read_encode
from tfrl.configs.schedules import SCHEDULES
from tfrl.configs.sizes import by_size
from tfrl.configs.teaching import TeachingConfig
from tfrl.errors import UsageError

ACTIVATIONS = ("tanh", "relu", "elu", "gelu", "silu", "leaky_relu", "selu", "sigmoid", "linear")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentConfig(TeachingConfig):
    """What every algorithm has: a network, an optimiser and a discount.

    Examples:
        >>> AgentConfig(gamma=0.9).gamma
        0.9
    """

    fixed_by_parent = (
        *("hidden", "activation", "layer_norm"),
        *("recurrent", "previous_action", "dueling", "quantiles", "critics"),
        *("categorical", "weight_norm"),
    )
    inherited: ClassVar[tuple[str, ...]] = (
        *("cnn", "shared_torso", "recurrent_size"),
        *("dropout", "sde", "normalize_observations", "critic_only"),
        *("attention_layers", "attention_size"),
        # Values keep the parent's units, and the temperature is in those.
        *("normalize_rewards", "temperature"),
        # These say what a good policy is.
        *("gamma", "cost_limits"),
    )

    num_envs: int = setting(1, "Environments that are stepped side by side.", minimum=1)
    gamma: float = setting(0.99, "Discount per step.", minimum=0, maximum=1)

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the dense layers.", minimum=1)
    activation: str = setting("tanh", "Activation of the dense layers.", choices=ACTIVATIONS)
    cnn: str = setting(
        "auto",
        "Convolutions for images: auto takes nature from 36x36 pixels and small from 5x5.",
        choices=("auto", "nature", "small", "none"),
    )
    dropout: float = setting(
        0.0,
        "Dropout after each dense layer; it acts in Q and supervised losses only.",
        minimum=0,
        below=1,
    )
    layer_norm: bool = setting(False, "Normalise each dense layer before its activation.")
    encode: Any = setting(
        {},
        "How each key of the observation reaches the network, as key=kind,key=kind or JSON: embed, "
        "symbols, raw, flat, image, ignore, set or pointer.",
    )
    critic_only: tuple[str, ...] = setting(
        (), "Keys of the observation that only critics see. Acting and exports do without them."
    )
    attention_layers: int = setting(2, "Attention blocks for each set or graph.", minimum=1)
    attention_size: int = setting(32, "Features of each item within them.", minimum=1)
    dtype_policy: str | None = setting(
        None,
        "Keras's dtype policy while the model is made; none for its global one.",
        choices=("float32", "mixed_bfloat16", "mixed_float16", "float64", "bfloat16", "float16"),
    )
    precision: str = setting(
        "float32",
        "What the large matrix products of an update are made in. All else stays float32.",
        choices=("float32", "bfloat16"),
    )

    optimizer: str = setting("adam", "The name of a Keras optimiser.")
    optimizer_kwargs: dict[str, Any] = setting({}, "Further arguments of the optimiser, as JSON.")
    learning_rate: float = setting(3e-4, "Learning rate at the start.", minimum=0)
    learning_rate_schedule: str = setting(
        "constant", "How the learning rate moves to its final value.", choices=SCHEDULES
    )
    final_learning_rate: float = setting(0.0, "Where its schedule ends.", minimum=0)
    schedule_steps: int | None = setting(
        None, "Steps that the schedules span; none for the run's length.", minimum=1
    )
    max_grad_norm: float | None = setting(0.5, "Limit on the gradient's global norm.", above=0)
    schedules: dict[str, Any] = setting(
        {}, "Keras schedules by the setting that follows each, as JSON with class_name and config."
    )

    normalize_observations: bool | None = setting(
        None,
        "Standardise Box observations by their statistics, inside the model; none does so unless "
        "the network already knows its inputs.",
    )
    normalize_rewards: bool = setting(
        True, "Learn in units of the deviation of the discounted return. Reported values stay true."
    )
    clip_rewards: float | None = setting(
        None, "Learn from rewards clipped to this size. Reported returns stay true.", above=0
    )
    step_info: tuple[str, ...] = setting(
        (), "Keys of each step's info, or columns of a log, whose numbers go into batch.info."
    )
    run_eagerly: bool = setting(False, "Turn off compilation and the fast actor, for debugging.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.run_eagerly and self.precision != "float32":
            raise UsageError("precision=bfloat16 needs compilation, which run_eagerly turns off.")

    @classmethod
    def coerce(cls, name: str, value: Any) -> Any:
        return read_encode(value) if name == "encode" else super().coerce(name, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(AgentConfig):
    """Algorithms that learn a stochastic policy and a critic from rollouts."""

    num_envs: int = override(AgentConfig, "num_envs", 8)
    rollout_length: int = setting(128, "Steps of each environment in a batch.", minimum=1)
    gae_lambda: float = setting(0.95, "Trace decay of the return estimator.", minimum=0, maximum=1)
    entropy_coef: float = setting(0.0, "Weight of the entropy bonus.", minimum=0)
    shared_torso: bool | None = setting(
        None, "One torso for policy and critic; none shares it only for images."
    )
    critic_learning_rate: float | None = setting(
        None,
        "First rate of the weights that only a critic uses; none for learning_rate.",
        minimum=0,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(ActorCriticConfig):
    """Actor-critics for every kind of action."""

    normalize_advantages: bool = setting(True, "Standardise advantages before the policy loss.")
    log_std_init: float | None = setting(
        None, "First log deviation of continuous actions; none for the model's own, usually 0."
    )
    sde: bool = setting(False, "State-dependent exploration: smooth noise for Box actions.")
    sde_every: int = setting(4, "Steps for which that noise is held.", minimum=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class JointLossConfig(OnPolicyConfig):
    """On-policy algorithms that descend one loss for policy and critic."""

    value_coef: float = setting(0.5, "Weight of the critic's loss.", minimum=0)
    recurrent: str | None = setting(None, "Give the policy a memory.", choices=("lstm", "gru"))
    recurrent_size: int = setting(64, "Units of that memory.", minimum=1)
    previous_action: bool = setting(False, "That memory also sees the previous action.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(AgentConfig):
    """Algorithms that learn from a replay of transitions.

    Examples:
        >>> OffPolicyConfig(train_every=8).derived()["gradient_steps"]
        8
    """

    learns_from: ClassVar[tuple[str, ...]] = ("env", "log")

    hidden: tuple[int, ...] = override(AgentConfig, "hidden", (256, 256))
    activation: str = override(AgentConfig, "activation", "relu")
    max_grad_norm: float | None = override(AgentConfig, "max_grad_norm", None)
    batch_size: int = setting(256, "Transitions in a gradient step.", minimum=1)
    buffer_size: int = setting(1_000_000, "Steps that the replay holds.", minimum=1)
    learning_starts: int = setting(1000, "Steps that are collected before learning.", minimum=0)
    random_warmup: bool = setting(
        True, "Take those steps at random. It is off where a run starts from a trained policy."
    )
    train_every: int = setting(20, "Steps between bursts of gradient steps.", minimum=1)
    gradient_steps: int | None = setting(
        None, "Gradient steps in a burst; none for as many as train_every.", minimum=1
    )
    overlap: bool | None = setting(
        None,
        "Collect the next steps during a burst, with the weights from before it; none does so "
        "where train_every is at least 16.",
    )
    n_step: int = setting(1, "Rewards that a target sums before it bootstraps.", minimum=1)
    recurrent: str | None = override(JointLossConfig, "recurrent", None)
    recurrent_size: int = by_size(JointLossConfig, "recurrent_size", 32, 64, 64)
    previous_action: bool = override(JointLossConfig, "previous_action", True)
    sequence_length: int = setting(
        8, "With a memory, consecutive steps that stay together in a minibatch.", minimum=1
    )
    burn_in: int = setting(8, "Steps before those that only renew the stored memory.", minimum=0)
    prioritized: bool = setting(False, "Sample transitions by the size of their TD error.")
    priority_alpha: float = setting(0.6, "Exponent of the priorities.", minimum=0)
    priority_beta: float = setting(
        0.4, "First exponent of the importance weights; it rises to 1.", minimum=0, maximum=1
    )
    hindsight: bool = setting(False, "Also replay each step with goals that its episode reached.")
    hindsight_goal: str = setting(
        "future", "Those goals: any later one, or the episode's last.", choices=("future", "final")
    )
    hindsight_copies: int = setting(4, "Such copies of each step.", minimum=1)
    prefill_share: float = setting(
        0.5, "Share of each minibatch that comes from prefill.", above=0, below=1
    )
    max_scaled_return: float | None = setting(
        5.0,
        "With normalize_rewards, rewards shrink further until no return exceeds this size.",
        above=0,
    )

    def derived(self) -> dict[str, Any]:
        # A shorter burst gains less than it costs to hand it to another thread.
        own = {"gradient_steps": self.train_every, "overlap": self.train_every >= 16}
        return super().derived() | own

    def validate(self) -> None:
        if self.buffer_size < self.batch_size:
            raise UsageError(
                f"buffer_size ({self.buffer_size}) must be at least batch_size ({self.batch_size})."
            )
        for name in ("hindsight_goal", "hindsight_copies"):
            if not self.hindsight and getattr(self, name) != self.fields()[name].default:
                raise UsageError(f"{name} has no effect unless hindsight is true.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonGreedyConfig(AgentConfig):
    """Algorithms that learn Q-values of discrete actions and explore epsilon-greedily."""

    # At a constant rate, a greedy policy keeps swinging.
    learning_rate_schedule: str = override(AgentConfig, "learning_rate_schedule", "linear")
    dueling: bool = setting(False, "Split Q into a state value and advantages.")
    loss: str = setting("huber", "Loss on the TD error.", choices=("huber", "mse"))
    td_error_clip: float | None = setting(None, "Limit on the TD error in the gradient.", above=0)
    epsilon: float = setting(1.0, "First chance of a random action.", minimum=0, maximum=1)
    final_epsilon: float = setting(0.05, "Last chance of a random action.", minimum=0, maximum=1)
    epsilon_fraction: float = setting(
        0.2, "Share of schedule_steps over which epsilon falls.", above=0, maximum=1
    )
    epsilon_schedule: str = setting("linear", "How epsilon falls.", choices=SCHEDULES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class QLearningConfig(EpsilonGreedyConfig):
    """Those of them that bootstrap from a target network."""

    double: bool = setting(True, "Choose the next action with the online network (Double Q).")
    target_update_every: int = setting(500, "Steps between copies to the target.", minimum=1)
    tau: float | None = setting(
        None,
        "Share by which the target follows after each gradient step; none for hard copies.",
        above=0,
        maximum=1,
    )
