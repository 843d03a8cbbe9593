"""Makes an agent's optimisers, and holds what they share."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from tfrl.configs.agent import AgentConfig
from tfrl.models.base import Model
from tfrl.models.sublayers import computes_in_float16
from tfrl.models.weight_names import named_weights
from tfrl.optim.auxiliary import AuxiliaryLosses
from tfrl.optim.keras_optimizers import make_keras_optimizer
from tfrl.optim.layer_effects import LayerEffects
from tfrl.optim.loss_scale import LossScale
from tfrl.optim.optimizer import GradientGuard, Optimizer
from tfrl.optim.rates import CRITIC_RATE, Rates
from tfrl.optim.row_stepper import RowStepper, steps_by_rows
from tfrl.optim.stepper import Stepper
from tfrl.state import distinct_names


class Optimization:
    """The rates, the gradient guard and the layers' effects of one model's training.

    Args:
        objects: The user's optimiser, schedules and functions, as `split_keras_objects` gave them.
    """

    def __init__(self, config: AgentConfig, model: Model, objects: Mapping[str, Any]) -> None:
        self._config, self._model, self.pattern = config, model, objects.get("optimizer")
        self.guard, self.rates = GradientGuard(), Rates(config, objects)
        if self.pattern and self.pattern.original:
            self.rates.watch(self.pattern.original)

    def setup(self) -> None:
        """Finds the layers' effects by a pass through the model, which only learning needs."""
        auxiliary = AuxiliaryLosses(self._model, self._config.step_info)
        self.effects = LayerEffects(self._model, auxiliary)

    def optimizer(
        self,
        weights: Sequence[keras.Variable],
        loss_name: str,
        rate: str,
        critic: Sequence[keras.Variable],
    ) -> Optimizer:
        """Steps `weights` at the `rate`, but those among `critic` at the critic's."""
        config, pattern, named = self._config, self.pattern, self.names_of(weights)
        in_critic = set(map(id, critic))
        shares: dict[str, dict[str, keras.Variable]] = {rate: {}}
        for key, weight in named.items():
            shares.setdefault(CRITIC_RATE if id(weight) in in_critic else rate, {})[key] = weight
        steppers, by_rows = [], []
        tables = {id(embedding.table) for embedding in self._model.embeddings}
        for own_rate, share in shares.items():
            stepping = make_keras_optimizer(config, pattern and pattern.kind)
            for key in [
                k for k, w in share.items() if id(w) in tables and steps_by_rows(stepping, w)
            ]:
                by_rows.append(RowStepper(stepping, key, share.pop(key), self.rates, own_rate))
            if pattern:
                pattern.complete(stepping, share.values(), self._model.original_of)
            steppers.append(Stepper(stepping, share, self.rates, own_rate))
        return Optimizer(
            named,
            steppers,
            self.guard,
            loss_name,
            row_steppers=by_rows,
            max_norm=config.max_grad_norm,
            layer_loss=self.effects.loss_for(weights),
            loss_scale=self._loss_scale(),
        )

    def names_of(self, weights: Sequence[keras.Variable]) -> dict[str, keras.Variable]:
        """Weights by their names in the model. Those outside it go by their own."""
        names = {id(weight): name for name, weight in named_weights(self._model).items()}
        others = [weight for weight in weights if id(weight) not in names]
        for weight, name in zip(others, distinct_names(w.name for w in others), strict=True):
            names[id(weight)] = f"other/{name}"
        return {names[id(weight)]: weight for weight in weights}

    def _loss_scale(self) -> LossScale | None:
        if self.pattern and self.pattern.loss_scale:
            return LossScale(*self.pattern.loss_scale)
        return LossScale() if computes_in_float16(self._model) else None
