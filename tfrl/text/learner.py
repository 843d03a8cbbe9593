"""A text model and its trainer as one learner, for `Trainer`."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from tfrl.configs import sequence as configs
from tfrl.configs.registry import code_name
from tfrl.models.weight_names import named_variables
from tfrl.optim.schedules import split_schedules
from tfrl.state import NamedVariables, State, load_parts
from tfrl.text.actor_critic import ActorCriticTrainer
from tfrl.text.corpus import Vocabularies
from tfrl.text.likelihood import LikelihoodTrainer
from tfrl.text.reinforce import ReinforceTrainer
from tfrl.text.text_model import TextModel, make_reward
from tfrl.text.trainer import SequenceTrainer


class DecoderLearner:
    """Learns from batches of (sources, targets). A step is one training pair.

    Args:
        spaces: The vocabularies, which are to a decoder what spaces are to an agent.
        reward: The name of a reward, or a function of the output and the reference as text.
        **settings: Any field of `config_class`.
    """

    config_class: ClassVar[type[configs.DecoderConfig]]
    trainer_class: ClassVar[type[SequenceTrainer[Any]]]
    trainer: SequenceTrainer[Any]

    def __init__(
        self, spaces: Vocabularies, *, seed: int, reward: str | Callable[..., Any], **settings: Any
    ) -> None:
        name = reward if isinstance(reward, str) else code_name(reward)
        settings, self._custom_rates = split_schedules(settings)
        self.config = self.config_class.from_dict(settings | {"reward": name})
        self.spaces, self.seed, self.reward = spaces, seed, reward
        self.model = TextModel(spaces, self.config, seed)
        self.steps = self.updates = 0

    def prepare(self, sources: Any) -> None:
        """Creates the trainer, from one batch of sources. Only this imports the user's reward."""
        names = self.trainer_class.config_class.fields()
        options = {name: getattr(self.config, name) for name in names} | self._custom_rates
        options["schedule_updates"] = self.config.schedule_updates or 1  # See `plan_schedules`.
        if self.trainer_class.needs_reward:
            options["reward"] = make_reward(self.reward, self.config, self.spaces.target)
        limit = self.model.generator.max_length
        self.trainer = self.trainer_class(
            self.model.decoder, max_length=limit, seed=self.seed, **options
        )
        self.trainer.build(sources)
        self.parts = self.trainer.state_parts()

    def train_on_batch(self, batch: Any) -> dict[str, float]:
        metrics = self.trainer.train_on_batch(*batch)
        self.steps, self.updates = self.steps + len(batch[0]), self.trainer.updates
        return metrics

    def plan_schedules(self, total: int) -> None:
        if self.config.schedule_updates is None:
            if self.updates:
                logging.getLogger("tfrl").info("Schedules run over %d updates.", total)
            self.trainer.config = self.trainer.config.replace(schedule_updates=total)

    def has_diverged(self) -> bool:
        arrays = (x for x in self.policy_state().values() if isinstance(x, np.ndarray))
        return not all(np.isfinite(array).all() for array in arrays)

    def policy_state(self) -> State:
        return NamedVariables.of(named_variables(self.model.decoder)).state_dict()

    def load_policy_state(self, state: Mapping[str, Any]) -> None:
        NamedVariables.of(named_variables(self.model.decoder)).load_state_dict(state)

    def start_from(self, state: Mapping[str, Any]) -> None:
        """Takes another run's weights, and keeps its own random state."""
        own = self.policy_state()
        self.load_policy_state({k: v if "random_state" in k else state[k] for k, v in own.items()})

    def state_dict(self) -> State:
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        rates = self.trainer.rates.state_dict()
        return {"steps": self.steps, "updates": self.updates, "parts": parts, "rates": rates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_parts(self.parts, state["parts"])
        self.trainer.rates.load_state_dict(state.get("rates"))
        self.steps = state["steps"]
        self.updates = self.trainer.updates = state["updates"]


class LikelihoodLearner(DecoderLearner):
    config_class, trainer_class = configs.LikelihoodDecoderConfig, LikelihoodTrainer


class ReinforceLearner(DecoderLearner):
    config_class, trainer_class = configs.ReinforceDecoderConfig, ReinforceTrainer


class ActorCriticLearner(DecoderLearner):
    config_class, trainer_class = configs.ActorCriticDecoderConfig, ActorCriticTrainer
