"""What every learner on text has, whether it trains a decoder or a language model."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfrl.configs.base import Config
from tfrl.errors import UsageError
from tfrl.optim.keras_optimizers import split_keras_objects
from tfrl.optim.loss_scale import LossScale
from tfrl.optim.optimizer import GradientGuard, Optimizer
from tfrl.optim.rates import CRITIC_RATE, RATE, Rates
from tfrl.optim.stepper import Stepper
from tfrl.programs.compiled import Knobs
from tfrl.state import State, Stateful, load_parts

ConfigT = TypeVar("ConfigT", bound=Config)


class TextLearner(abc.ABC, Generic[ConfigT]):
    """The settings, rates, counters and stored state that a `Trainer` needs of its learner.

    Args:
        settings: Fields of `config_class`. A learning rate may be a Keras schedule or a function.

    Attributes:
        parts: The weights and optimisers that a checkpoint holds, once training has made them.
    """

    config_class: ClassVar[type[Config]]
    # What to try when a gradient is not finite.
    remedy: ClassVar[str]

    def __init__(self, seed: int, settings: Mapping[str, Any]) -> None:
        settings, self._keras_objects = split_keras_objects(settings)
        if others := set(settings.get("schedules", ())) - {RATE, CRITIC_RATE}:
            raise UsageError(
                f"On text, only the learning rates follow a schedule. Give {min(others)} a number."
            )
        self.config: ConfigT = self.config_class.from_dict(settings)  # type: ignore[assignment]
        self.rates, self.guard = Rates(self.config, self._keras_objects), GradientGuard()
        self.seed, self.steps, self.updates = seed, 0, 0
        self.parts: dict[str, Stateful] = {}
        self._schedule_length: int | None = getattr(self.config, "schedule_updates", None)

    @abc.abstractmethod
    def policy_state(self) -> State:
        """A copy of the weights that generating text needs, by name."""

    @abc.abstractmethod
    def load_policy_state(self, state: Mapping[str, Any]) -> None: ...

    def start_from(self, policy: Mapping[str, Any]) -> None:
        """Takes another run's weights, and keeps its own random state."""
        own = {name: x for name, x in self.policy_state().items() if "random_state" in name}
        self.load_policy_state({**policy, **own})

    def plan_schedules(self, total: int) -> None:
        """Schedules run over the run's `total` updates, unless a setting gives their length."""
        self._schedule_length = getattr(self.config, "schedule_updates", None) or total

    def has_diverged(self) -> bool:
        arrays = (x for x in self.policy_state().values() if isinstance(x, np.ndarray))
        return not all(np.isfinite(array).all() for array in arrays)

    def state_dict(self) -> State:
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        rates = self.rates.state_dict()
        return {"steps": self.steps, "updates": self.updates, "parts": parts, "rates": rates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_parts(self.parts, state["parts"])
        self.rates.load_state_dict(state.get("rates"))
        self.steps, self.updates = state["steps"], state["updates"]

    def _guarded_optimizer(
        self,
        optimizer: keras.Optimizer,
        weights: Mapping[str, Any],
        rate: str,
        loss_name: str,
        *,
        may_group: bool = True,
        loss_scale: LossScale | None = None,
    ) -> Optimizer:
        """`optimizer` at the setting `rate`, with clipping and the check for finite gradients."""
        steppers = [Stepper(optimizer, weights, self.rates, rate, may_group=may_group)]
        limit = self.config.max_grad_norm  # type: ignore[attr-defined]
        guarded = Optimizer(
            weights, steppers, self.guard, loss_name, max_norm=limit, loss_scale=loss_scale
        )
        guarded.watch_rate()
        return guarded

    def _progress(self) -> float:
        return self.updates / self._schedule_length if self._schedule_length else 0.0

    def _scheduled_rates(self) -> dict[str, float]:
        """The rates that the settings themselves move during a run."""
        return {}

    def _knobs(self, **others: float) -> Knobs:
        """The learning rates of this update and any `others`, as tensors."""
        knobs = self.rates.knobs(self._scheduled_rates(), self._progress(), self.updates) | others
        return {name: tf.constant(value, tf.float32) for name, value in knobs.items()}

    def _checked_metrics(self, metrics: Mapping[str, Any]) -> dict[str, float]:
        """A gradient step's metrics as numbers. It raises if the gradient was not finite."""
        numbers = {name: float(value) for name, value in metrics.items()}
        if numbers["_culprit"] >= 0:
            raise self.guard.error(numbers, f"update {self.updates + 1}", self.remedy)
        return {name: value for name, value in numbers.items() if name[0] != "_"}
