"""Keras optimisers, from settings or like the one that the user gave."""

import inspect
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras

from tfrl.configs.agent import AgentConfig
from tfrl.configs.llm import FinetuneConfig
from tfrl.errors import UsageError, suggest
from tfrl.optim.rates import RATE
from tfrl.optim.schedules import split_schedules
from tfrl.programs.keras_internals import decay_exclusions, rate_and_options, weight_key

# Keras adds RMSprop's epsilon under the root, and its defaults suit larger supervised gradients.
_DEFAULTS: dict[str, dict[str, Any]] = {"rmsprop": {"rho": 0.99, "epsilon": 1e-10}}
_NOT_BY_NAME = ("Optimizer", "LossScaleOptimizer", "MultiOptimizer", "OptimizerMap")


class OptimizerPattern:
    """The user's optimiser, taken apart: an agent needs one like it for each of its losses.

    Attributes:
        settings: What a run can store of it.
        loss_scale: The first scale and the growth steps, if it came in a `LossScaleOptimizer`.
        original: The user's object, whose rate a callback may assign. It stays in this process.
    """

    def __init__(self, optimizer: keras.Optimizer) -> None:
        if isinstance(optimizer, keras.optimizers.MultiOptimizer):
            raise UsageError(
                "A MultiOptimizer has no one learning rate for tfrl to schedule. Give one "
                "optimiser, and critic_learning_rate if the critic needs another rate."
            )
        self.loss_scale = None
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            self.loss_scale = optimizer.initial_scale, optimizer.dynamic_growth_steps
            optimizer = optimizer.inner_optimizer
        self.original, self.kind = optimizer, type(optimizer)
        rate, options = rate_and_options(optimizer)
        name = keras.saving.get_registered_name(self.kind)
        self.settings = {"optimizer": name, "optimizer_kwargs": options, RATE: rate}
        # A user's own class may leave some of its arguments out of `get_config`.
        own = {} if self.kind.__module__.startswith("keras.") else vars(optimizer)
        self._attributes = {
            name: value
            for name, value in own.items()
            if isinstance(value, numbers.Number | str)
            and name[0] != "_"
            and name not in ("built", *options)
        }
        self._spared_ids, self._spared_names = decay_exclusions(optimizer)

    def __getstate__(self) -> dict[str, Any]:
        if self._spared_ids:
            raise UsageError("exclude_from_weight_decay has a var_list; give it var_names")
        return vars(self) | {"original": None}

    @property
    def exceeds_settings(self) -> bool:
        """Whether `settings` leave something out, so that resuming needs the object again."""
        return any((self.loss_scale, self._attributes, self._spared_ids, self._spared_names))

    def complete(
        self,
        optimizer: keras.Optimizer,
        weights: Iterable[keras.Variable],
        original_of: Callable[[keras.Variable], keras.Variable],
    ) -> None:
        """Gives an `optimizer` for `weights` what `settings` leave out.

        A weight in a critic's copy of the torso is spared from decay if its original is.
        """
        for name, value in self._attributes.items():
            setattr(optimizer, name, value)
        if spared := [weight for weight in weights if self._spares(original_of(weight))]:
            optimizer.exclude_from_weight_decay(var_list=spared)

    def _spares(self, weight: keras.Variable) -> bool:
        by_name = self._spared_names and re.search(self._spared_names, weight.name)
        by_id = self._spared_ids and weight_key(self.original, weight) in self._spared_ids
        return bool(by_name or by_id)


def split_keras_objects(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Settings that a run can store, and the optimiser, schedules and functions they stand for."""
    settings, objects = dict(given), {}
    if isinstance(settings.get("optimizer"), keras.Optimizer):
        settings["optimizer"] = OptimizerPattern(settings["optimizer"])
    if isinstance(settings.get("optimizer"), OptimizerPattern):
        objects["optimizer"] = settings.pop("optimizer")
        settings = objects["optimizer"].settings | settings
    settings, rates = split_schedules(settings)
    return settings, objects | rates


def make_keras_optimizer(config: AgentConfig | FinetuneConfig, kind: Any = None) -> keras.Optimizer:
    """A new optimiser with the `config`'s settings, of the class `kind` or the one it names."""
    kind = kind or _find_class(config.optimizer)
    name = config.optimizer.lower()
    defaults = {**_DEFAULTS.get(name, {}), **config.optimizer_defaults.get(name, {})}
    options = defaults | config.optimizer_kwargs
    try:
        optimizer = kind(learning_rate=config.learning_rate, **options)
    except (TypeError, ValueError) as error:
        raise UsageError(f"optimizer_kwargs do not fit {kind.__name__}: {error}") from None
    if optimizer.use_ema and not optimizer.ema_overwrite_frequency:
        raise UsageError(
            "With use_ema=True alone, Keras takes the averaged weights only when fit ends, but a "
            "policy acts, is evaluated and is saved all along. Set ema_overwrite_frequency too."
        )
    return optimizer


def _find_class(name: str) -> Any:
    stock = {
        own.lower(): kind
        for own, kind in vars(keras.optimizers).items()
        if inspect.isclass(kind) and own not in _NOT_BY_NAME
    }
    kind = keras.saving.get_registered_object(name) or stock.get(name.lower())
    if kind is None:
        raise UsageError(
            f"Unknown optimizer {name!r}.{suggest(name.lower(), stock)} For a class of your own, "
            "hand the object in with optimizer=, or use keras.saving.register_keras_serializable."
        )
    return kind
