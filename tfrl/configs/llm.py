"""Settings for fine-tuning a pretrained language model."""

import dataclasses
from typing import Any

from tfrl.configs import sequence
from tfrl.configs.agent import AgentConfig
from tfrl.configs.base import override, setting
from tfrl.configs.learner import LearnerConfig
from tfrl.errors import UsageError

_LORA_RATE, _FULL_RATE = 3e-3, 1e-5


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneConfig(LearnerConfig):
    """What every way of fine-tuning has."""

    learns_from = ("text",)
    is_pretrained = True
    fixed_by_parent = ("lora_rank", "lora_layers")
    inherited = ("model", "chat", "chat_template", "stop_tokens", "max_new_tokens", "held_out")

    model: str | None = setting(None, "A KerasHub preset, an hf:// name, or a folder of either.")
    lora_rank: int | None = setting(
        None, "Rank of the LoRA adapters; none trains the model's trainable weights.", minimum=1
    )
    lora_layers: tuple[str, ...] = setting(
        (), "Names of the layers that get adapters; empty for the queries and values."
    )
    reward: str = setting("", "module:function of (prompts, completions); commas between several.")
    reward_weights: tuple[float, ...] = setting((), "A weight for each reward; empty for ones.")
    chat: bool = setting(False, "Send each plain prompt as a user's chat message.")
    chat_template: str | None = setting(
        None, "A Jinja chat template or its file; none takes the one that comes with the model."
    )
    encoding: str | None = override(sequence.TextConfig, "encoding", None)
    held_out: float = setting(
        0.1, "Share of prompts held out when there is no validation file.", above=0, below=1
    )
    max_held_out: int = setting(32, "That share is cut to so many prompts.", minimum=1)
    batch_size: int = setting(4, "Prompts in an update.", minimum=1)
    samples: int = setting(8, "Completions sampled for each prompt.", minimum=1)
    max_new_tokens: int = setting(64, "Limit on a completion, its stop token included.", minimum=1)
    stop_tokens: tuple[str, ...] = setting((), "Tokens that stop, besides the model's own.")
    temperature: float = override(sequence.PolicyGradientConfig, "temperature", 1.0)
    top_k: int | None = setting(None, "Sample from so many of the likeliest tokens.", minimum=1)
    top_p: float = setting(
        1.0, "Sample from the likeliest tokens that make up this share.", above=0, maximum=1
    )
    sampling_batch_size: int = setting(
        64, "Completions sampled at once, in whole groups. It bounds the cache.", minimum=1
    )
    micro_batch_tokens: int = setting(
        1024, "Tokens in one pass of the gradient, in whole texts. It bounds memory.", minimum=1
    )
    epochs: int = setting(1, "Gradient steps on each batch of samples.", minimum=1)
    clip_range: float = setting(0.2, "The probability ratio is clipped at 1 +- this.", above=0)
    kl_weight: float = override(sequence.PolicyGradientConfig, "kl_weight", 0.04)
    optimizer: str = override(AgentConfig, "optimizer", "adam")
    optimizer_kwargs: dict[str, Any] = override(AgentConfig, "optimizer_kwargs", {})
    learning_rate: float | None = setting(
        None, f"None takes {_LORA_RATE} with lora_rank, and {_FULL_RATE} without.", minimum=0
    )
    schedules: dict[str, Any] = override(AgentConfig, "schedules", {})
    max_grad_norm: float = override(sequence.SequenceTrainerConfig, "max_grad_norm", 1.0)

    def validate(self) -> None:
        super().validate()
        if self.lora_layers and not self.lora_rank:
            raise UsageError("lora_layers needs lora_rank.")
        if ":" not in self.reward:
            raise UsageError(
                "Fine-tuning needs a reward of (prompts, completions): --reward=module:function."
            )
        count = len(self.reward.split(","))
        if len(self.reward_weights) not in (0, count):
            raise UsageError(f"Got {len(self.reward_weights)} reward_weights for {count} rewards.")
        if self.learning_rate is None:
            object.__setattr__(self, "learning_rate", _LORA_RATE if self.lora_rank else _FULL_RATE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GRPOConfig(FinetuneConfig):
    scale_advantages: bool = setting(True, "Divide by the deviation of the group's rewards.")

    def validate(self) -> None:
        super().validate()
        if self.samples < 2:
            raise UsageError("grpo compares a prompt's completions, so samples must be 2 or more.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneReinforceConfig(FinetuneConfig):
    baseline: str = override(sequence.ReinforceConfig, "baseline", "self_critical")

    def validate(self) -> None:
        super().validate()
        sequence.ReinforceConfig(baseline=self.baseline, samples=self.samples)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneActorCriticConfig(FinetuneConfig):
    gamma: float = override(sequence.ActorCriticConfig, "gamma", 1.0)
    gae_lambda: float = override(sequence.ActorCriticConfig, "gae_lambda", 0.95)
    critic_hidden: tuple[int, ...] = override(sequence.ActorCriticConfig, "critic_hidden", (128,))
    critic_learning_rate: float = override(sequence.ActorCriticConfig, "critic_learning_rate", 1e-3)
    gradient_steps: int = override(sequence.ActorCriticConfig, "gradient_steps", 4)
    critic_warmup: int = override(sequence.ActorCriticConfig, "critic_warmup", 5)
