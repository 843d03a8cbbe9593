"""Learning rates that the user's code decides: Keras schedules, functions, and assignments."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from tfrl.configs.base import Config
from tfrl.configs.registry import code_name
from tfrl.errors import UsageError
from tfrl.state import State

RATE, CRITIC_RATE = "learning_rate", "critic_learning_rate"
DISCRIMINATOR_RATE = "discriminator_learning_rate"
_NOT_ASSIGNED = -1.0


def split_rates(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Settings that a run can store, and the schedules and functions that were among the rates.

    One of Keras's own schedules is stored whole. Of the user's code, only the name is.
    """
    settings = dict(given)
    custom = {name: given[name] for name in (RATE, CRITIC_RATE) if callable(given.get(name))}
    # Settings that come from a plan have been through here, and may have a preset's schedule.
    is_new = RATE in custom and f"custom_{RATE}" not in given
    if is_new and given.get("learning_rate_schedule", "constant") != "constant":
        raise UsageError(
            "learning_rate is a schedule or a function already. Leave learning_rate_schedule out."
        )
    for name, rate in custom.items():
        kind = type(rate)
        stored: dict[str, Any] = {"code": code_name(rate if hasattr(rate, "__name__") else kind)}
        if getattr(keras.optimizers.schedules, kind.__name__, None) is kind:
            config = keras.tree.map_structure(_plain, rate.get_config())
            stored = {"class_name": kind.__name__, "config": config}
        first = (
            rate(tf.constant(0)) if isinstance(rate, LearningRateSchedule) else _call(rate, 0.0, 0)
        )
        settings |= {name: _checked(name, first), f"custom_{name}": stored}
    return settings, custom


def held_at_zero(name: str) -> dict[str, float]:
    """Knobs under which the rate `name` is zero, whatever else would decide it."""
    return {f"_assigned_{name}": 0.0}


class LearningRates:
    """A learner's rates, by the names of their settings. `custom` is what `split_rates` gave.

    Attributes:
        assigned: Rates that the user's code set during the run. They end any schedule.
    """

    def __init__(self, config: Config, custom: Mapping[str, Any]) -> None:
        self._config, self._given = config, custom
        names = (RATE, CRITIC_RATE, DISCRIMINATOR_RATE)
        self._settings = {name: getattr(config, name) for name in names if hasattr(config, name)}
        if getattr(config, f"custom_{CRITIC_RATE}", None) and self._settings[CRITIC_RATE] is None:
            self._settings[CRITIC_RATE] = self._settings[RATE]
        self.has_critic_rate = self._settings.get(CRITIC_RATE) is not None
        self.assigned: dict[str, float] = {}
        self._planned = dict(self._settings)
        self._counters: dict[str, keras.Optimizer] = {}
        self._watches: list[_Watch] = []

    def first(self, name: str) -> float:
        return float(self._settings[self._source(name)])

    def enrol(self, optimizer: keras.Optimizer, name: str) -> None:
        """Notes an optimiser at the rate `name`. A schedule is logged by the first one's count."""
        self._counters.setdefault(self._source(name), optimizer)

    def watch(self, optimizer: keras.Optimizer, name: str | None = None) -> None:
        """Takes what is assigned to the `optimizer`'s rate for the rate `name`, and shows it that.

        Without a name it is the user's pattern, which stands for the setting `learning_rate`.
        """
        if isinstance(optimizer.learning_rate, keras.Variable):
            names = [name] if name else [n for n in self._settings if self._source(n) == RATE]
            self._watches.append(_Watch(optimizer, names, follows_schedule=bool(name)))
            self._show(self._watches[-1:])

    def knobs(
        self, scheduled: Mapping[str, float], progress: float, steps: int
    ) -> dict[str, float]:
        """The rates of the next update, from those that the settings' own schedule gives."""
        self._take_assignments()
        knobs = dict(scheduled)
        for name, rate in self._custom.items():
            if not isinstance(rate, LearningRateSchedule):
                knobs[name] = _checked(name, _call(rate, progress, steps))
        self._planned |= knobs
        self._show(self._watches)
        for name in self._settings:
            knobs[f"_assigned_{name}"] = self.assigned.get(name, _NOT_ASSIGNED)
        return knobs

    def tensor(self, name: str, knobs: Mapping[str, Any], iterations: Any) -> tf.Tensor:
        """The rate `name` in compiled code, for an optimiser that has made `iterations` steps."""
        rate = knobs[name if name in knobs else RATE]
        if (assigned := knobs.get(f"_assigned_{name}")) is None:
            return rate  # An algorithm made these knobs itself.
        if (schedule := self._keras_schedule(name)) is not None:
            rate = tf.cast(schedule(tf.convert_to_tensor(iterations)), tf.float32)
        return tf.where(assigned < 0, rate, assigned)

    def scheduled_by_keras(self) -> dict[str, tf.Tensor]:
        """For `logged`, in compiled code: each Keras schedule's value at the next gradient step."""
        return {
            f"_scheduled_{name}": schedule(tf.convert_to_tensor(optimizer.iterations))
            for name, optimizer in self._counters.items()
            if (schedule := self._keras_schedule(name)) is not None
        }

    def logged(self, knobs: Mapping[str, float], metrics: Mapping[str, float]) -> dict[str, float]:
        """The rates with which an update began, where they are not its `knobs` of those names."""
        rates = {}
        for name in self._settings:
            if knobs.get(f"_assigned_{name}", _NOT_ASSIGNED) >= 0:
                rates[name] = knobs[f"_assigned_{name}"]
            elif f"_scheduled_{name}" in metrics:
                rates[name] = metrics[f"_scheduled_{name}"]
        return rates

    def state_dict(self) -> State:
        self._take_assignments()
        return {"assigned": dict(self.assigned), "settings": dict(self._settings)}

    def load_state_dict(self, state: Mapping[str, Any] | None) -> None:
        """Follows the loading of the optimisers' variables, which is no assignment."""
        for watch in self._watches:
            watch.poll()
        # A rate that is given on resuming wins over what was assigned before.
        self.assigned = (
            dict(state["assigned"]) if state and state["settings"] == self._settings else {}
        )
        self._show(self._watches)

    @functools.cached_property
    def _custom(self) -> dict[str, Any]:
        """The schedules and functions. An agent that only acts does without them."""
        stored = {name: getattr(self._config, f"custom_{name}", None) for name in self._settings}
        return {k: self._given.get(k) or _rebuilt(k, own) for k, own in stored.items() if own}

    def _source(self, name: str) -> str:
        """The setting that decides the rate `name`."""
        return RATE if self._settings.get(name) is None else name

    def _keras_schedule(self, name: str) -> LearningRateSchedule | None:
        rate = self._custom.get(self._source(name))
        return rate if isinstance(rate, LearningRateSchedule) else None

    def _show(self, watches: Sequence["_Watch"]) -> None:
        """A callback may compute its next rate from the one in use."""
        for watch in watches:
            if watch.names[0] in self.assigned:
                watch.write(self.assigned[watch.names[0]])
            elif watch.follows_schedule:
                watch.write(self._planned[self._source(watch.names[0])])

    def _take_assignments(self) -> None:
        for watch in self._watches:
            if (rate := watch.poll()) is not None:
                self.assigned |= {name: _checked(name, rate) for name in watch.names}


class _Watch:
    """Notices what is assigned to an optimiser's `learning_rate`, which stands for `names`."""

    def __init__(
        self, optimizer: keras.Optimizer, names: Sequence[str], *, follows_schedule: bool
    ) -> None:
        self.names, self.follows_schedule = names, follows_schedule
        self._optimizer, self._variable = optimizer, optimizer.learning_rate
        self._seen = self._read()

    def poll(self) -> float | None:
        """The rate, if someone else has changed it since the previous call."""
        if self._optimizer.learning_rate is not self._variable:
            raise UsageError(
                "During a run, only a number can be assigned to an optimiser's learning_rate. "
                "Give a schedule or a function at the start, as learning_rate=."
            )
        previous, self._seen = self._seen, self._read()
        return None if previous == self._seen else self._seen

    def write(self, rate: float) -> None:
        if not math.isclose(rate, self._seen, rel_tol=1e-7):
            with tf.init_scope():
                self._variable.assign(rate)
            self._seen = self._read()

    def _read(self) -> float:
        # An algorithm may first reach for its Keras optimiser while it is traced.
        with tf.init_scope():
            return float(self._variable.numpy())


def _call(function: Callable[..., Any], progress: float, steps: int) -> Any:
    """A function gets the share of the run that is done, unless its argument's name differs."""
    parameters = list(inspect.signature(function).parameters)
    if not parameters:
        return function()
    progress = min(progress, 1.0)
    by_name = {"progress_remaining": 1 - progress, "step": steps, "steps": steps}
    return function(by_name.get(parameters[0], progress))


def _checked(name: str, value: Any) -> float:
    number = _plain(value)
    if not isinstance(number, numbers.Real) or not 0 <= float(number) < math.inf:
        raise UsageError(f"{name} must come to a finite number of at least 0, got {value!r}.")
    return float(number)


def _plain(value: Any) -> Any:
    """A tensor, a variable or a NumPy value as Python numbers."""
    value = value.numpy() if hasattr(value, "numpy") else value
    return value.tolist() if hasattr(value, "tolist") else value


def _rebuilt(name: str, stored: Mapping[str, Any]) -> LearningRateSchedule:
    if "code" in stored:
        raise UsageError(
            f"The run used your own {name}, {stored['code']}, and tfrl imports nothing that a "
            f"stored file names. Hand it in with {name}= in Python, or give a number."
        )
    try:
        kinds = {kind.__name__: kind for kind in LearningRateSchedule.__subclasses__()}
        return kinds[stored["class_name"]].from_config(stored["config"])
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"custom_{name} must hold the class_name and the config of a schedule in "
            f"keras.optimizers.schedules ({error!r})."
        ) from None
