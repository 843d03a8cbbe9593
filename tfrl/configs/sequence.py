"""Settings of the sequence trainers, of the attention model and of a run on text."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrl.configs import agent
from tfrl.configs.base import Config, override, setting
from tfrl.configs.learner import LearnerConfig
from tfrl.errors import UsageError

_NAMED_REWARDS = ("edit_distance", "bleu", "rouge1", "rouge2", "rougeL")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttentionConfig(Config):
    embedding: int = setting(32, "Size of a token's embedding.", minimum=1)
    hidden: int = setting(128, "Units of each GRU, and size of the features.", minimum=1)
    dropout: float = setting(0.0, "Dropout rate in the likelihood loss.", minimum=0, below=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequenceTrainerConfig(Config):
    learning_rate: float = setting(3e-3, "Adam's step size at the start.", minimum=0)
    schedules: dict[str, Any] = override(agent.AgentConfig, "schedules", {})
    final_learning_rate: float | None = setting(
        0.0, "Step size at the end of the schedule; none keeps it constant.", minimum=0
    )
    schedule_updates: int | None = setting(
        None, "Updates over which the linear schedules run; a run's length if none.", minimum=1
    )
    max_grad_norm: float = setting(5.0, "Gradients are clipped to this global norm.", above=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LikelihoodConfig(SequenceTrainerConfig):
    sampling_probability: float = setting(
        0.0, "Chance of feeding a sampled token in place of the target's.", minimum=0, maximum=1
    )
    final_sampling_probability: float | None = setting(
        None, "That chance at the end of the schedule; none keeps it.", minimum=0, maximum=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyGradientConfig(SequenceTrainerConfig):
    learning_rate: float = override(SequenceTrainerConfig, "learning_rate", 1e-3)
    samples: int = setting(4, "Sequences sampled for each input.", minimum=1)
    temperature: float = setting(
        1.0, "The policy is softmax(logits / this); below 1 it is nearer to greedy.", above=0
    )
    likelihood_weight: float = setting(
        0.0, "Share w of the likelihood loss; the RL loss gets 1 - w.", minimum=0, maximum=1
    )
    final_likelihood_weight: float | None = setting(
        None, "That share at the end of the schedule; none keeps it.", minimum=0, maximum=1
    )
    kl_weight: float = setting(
        0.0, "Penalty on the KL divergence to the starting model.", minimum=0
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReinforceConfig(PolicyGradientConfig):
    baseline: str = setting(
        "self_critical",
        "The reward of the greedy output, or the mean reward of the other samples.",
        choices=("self_critical", "leave_one_out"),
    )

    def validate(self) -> None:
        super().validate()
        if self.baseline == "leave_one_out" and self.samples < 2:
            raise UsageError("The leave_one_out baseline needs samples of 2 or more, got 1.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(PolicyGradientConfig):
    gamma: float = setting(1.0, "Discount per token.", minimum=0, maximum=1)
    gae_lambda: float = setting(
        0.9, "1 trusts the sampled rewards alone, 0 the critic's next value.", minimum=0, maximum=1
    )
    critic_hidden: tuple[int, ...] = setting((128,), "Widths of the critic's layers.", minimum=1)
    critic_learning_rate: float = setting(1e-3, "Adam's step size for the critic.", minimum=0)
    critic_batch_size: int = setting(512, "Transitions in a step of the critic.", minimum=1)
    gradient_steps: int = setting(1, "Steps of the critic in each update.", minimum=1)
    buffer_size: int = setting(50_000, "Transitions kept in replay.", minimum=1)
    tau: float = setting(0.02, "Rate at which the target critic follows.", above=0, maximum=1)
    critic_warmup: int = setting(50, "First updates that train the critic only.", minimum=0)
    position_feature: bool = setting(False, "Show the critic the position in the output.")
    true_q: bool = setting(False, "Fit the critic to the reward's Q value of every token.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextConfig(Config):
    source_unit: str = setting("word", "What a source token is.", choices=("word", "character"))
    target_unit: str = setting("word", "What a target token is.", choices=("word", "character"))
    vocabulary_size: int = setting(10_000, "Most frequent tokens kept on each side.", minimum=1)
    max_length: int = setting(64, "Rows with more tokens on a side are left out.", minimum=1)
    encoding: str | None = setting(
        None, "Encoding of the files; none reads Unicode, or else Windows-1252 with a warning."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextFilesConfig(Config):
    data: str | None = setting(None, "Tab-separated pairs, or with a model its prompts.")
    validation_data: str | None = setting(None, "The file that picks the best weights.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTaskConfig(Config):
    batch_size: int = setting(64, "Pairs in an update.", minimum=1)
    reward: str = setting(
        "edit_distance",
        "edit_distance, bleu, rouge1, rouge2, rougeL, or module:function of (output, reference).",
    )
    reward_per_token: bool = setting(False, "Pay each token its change to the prefix's score.")
    held_out: float = setting(
        0.05, "Share of sources held out when there is no validation file.", above=0, below=1
    )

    def validate(self) -> None:
        super().validate()
        if self.reward not in _NAMED_REWARDS and ":" not in self.reward:
            raise UsageError(
                f"reward must be one of {', '.join(_NAMED_REWARDS)} or module:function; "
                f"got {self.reward!r}."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextRunConfig(TextTaskConfig):
    """With the settings of a run that count differently on text, where the unit is an update."""

    updates: int = setting(2_000, "Total number of updates.", minimum=1)
    seed: int = setting(0, "Seed of the weights, batches and samples.", minimum=0, below=2**32)
    eval_every: int = setting(500, "Updates between evaluations and checkpoints.", minimum=0)
    log_every: int = setting(50, "Updates between rows of metrics.csv.", minimum=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecoderConfig(
    TextTaskConfig, TextConfig, AttentionConfig, SequenceTrainerConfig, LearnerConfig
):
    """All that a decoder's learner has, as an `AgentConfig` is for an agent."""

    learns_from = ("text",)
    fixed_by_parent = ("source_unit", "target_unit", "vocabulary_size", "embedding", "hidden")
    inherited = ("max_length", "encoding", "dropout", "held_out")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LikelihoodDecoderConfig(LikelihoodConfig, DecoderConfig):
    pass


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReinforceDecoderConfig(ReinforceConfig, DecoderConfig):
    pass


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticDecoderConfig(ActorCriticConfig, DecoderConfig):
    pass


TRAINER_CONFIGS: dict[str, type[SequenceTrainerConfig]] = {
    "likelihood": LikelihoodConfig,
    "reinforce": ReinforceConfig,
    "actor_critic": ActorCriticConfig,
}


class RunSettings(NamedTuple):
    """The settings of a run on text, by what they are about. No name occurs twice."""

    algorithm: str
    trainer: SequenceTrainerConfig
    run: TextRunConfig
    text: TextConfig
    model: AttentionConfig

    @classmethod
    def from_dict(cls, algorithm: str, values: Mapping[str, Any]) -> "RunSettings":
        rest = dict(values)

        def take(config: type[Config]) -> Any:
            return config.from_dict({x: rest.pop(x) for x in config.fields() if x in rest})

        others = take(TextRunConfig), take(TextConfig), take(AttentionConfig)
        return cls(algorithm, TRAINER_CONFIGS[algorithm].from_dict(rest), *others)

    def to_dict(self) -> dict[str, Any]:
        parts = self.trainer, self.run, self.text, self.model
        return {name: value for part in parts for name, value in part.to_dict().items()}
