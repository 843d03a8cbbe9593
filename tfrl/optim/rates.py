"""The numbers that vary over a run: optimisers' rates, and settings that follow a schedule."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from tfrl.configs.base import Config
from tfrl.errors import UsageError, suggest
from tfrl.optim.schedules import call_function, rebuilt
from tfrl.programs.tracing import is_used
from tfrl.state import State

RATE, CRITIC_RATE = "learning_rate", "critic_learning_rate"
_NOT_ASSIGNED = -1.0


def held_at_zero(name: str) -> dict[str, float]:
    """Knobs under which the rate `name` is zero, whatever else would decide it."""
    return {f"_assigned_{name}": 0.0}


class Rates:
    """A learner's rates and schedules, by the names of their settings.

    `declare` makes a rate of any setting. `custom` is what `split_schedules` gave.

    Attributes:
        assigned: Rates that the user's code set during the run. They end any schedule.
        current: The knobs of the update that is being traced or run.
    """

    def __init__(self, config: Config, custom: Mapping[str, Any]) -> None:
        self._config, self._given = config, custom
        names = [name for name in config.real_settings() if name.endswith(RATE)]
        # The first value of each rate. One that is `None` follows `learning_rate`.
        self._rates = {name: getattr(config, name) for name in names}
        self.assigned: dict[str, float] = {}
        self.current: Mapping[str, Any] = {}
        self._planned = dict(self._rates)
        self._counters: dict[str, keras.Optimizer] = {}
        self._watches: list[_Watch] = []
        self._read_on_host: set[str] = set()

    def declare(self, rate: str | float, optimizer_name: str) -> str:
        """Makes a rate of a setting's name or of a constant, and returns the rate's name."""
        known = self._config.real_settings()
        if not isinstance(rate, str):
            name, first = f"_{optimizer_name}_rate", self._config.checked(RATE, rate)
        elif rate in known or rate == CRITIC_RATE:
            name, first = rate, getattr(self._config, rate, None)
        else:
            raise UsageError(
                f"An optimiser's rate must be a number or the name of a setting that holds one, "
                f"got {rate!r}.{suggest(rate, known)} Declare it in your config with `setting`."
            )
        self._rates[name] = self._planned[name] = first
        return name

    def enrol(self, optimizer: keras.Optimizer, name: str) -> None:
        """Notes an optimiser at the rate `name`. A schedule is logged by the first one's count."""
        self._counters.setdefault(self._source(name), optimizer)

    def watch(self, optimizer: keras.Optimizer, name: str | None = None) -> None:
        """Takes what is assigned to the `optimizer`'s rate for the rate `name`, and shows it that.

        Without a name it is the user's pattern, which stands for the setting `learning_rate`.
        """
        if isinstance(optimizer.learning_rate, keras.Variable):
            names = [name] if name else [n for n in self._rates if self._source(n) == RATE]
            self._watches.append(_Watch(optimizer, names, follows_schedule=bool(name)))
            self._show(self._watches[-1:])

    def knobs(
        self, scheduled: Mapping[str, float], progress: float, steps: int
    ) -> dict[str, float]:
        """The knobs of the next update. `scheduled` are those that the settings' own kinds give."""
        self._take_assignments()
        knobs = {name: first for name, first in self._rates.items() if first is not None}
        knobs |= scheduled
        for name in self._custom:
            if (value := self._of_function(name, progress, steps)) is not None:
                knobs[name] = value
        self._planned |= knobs
        self._show(self._watches)
        for name in self._rates:
            knobs[f"_assigned_{name}"] = self.assigned.get(name, _NOT_ASSIGNED)
        return knobs

    def on_host(self, name: str, progress: float, steps: int) -> float | None:
        """The value of a function that was given for a setting which acts outside the update."""
        if (value := self._of_function(name, progress, steps)) is not None:
            self._read_on_host.add(name)
        return value

    @contextlib.contextmanager
    def during_update(self, knobs: Mapping[str, Any]) -> Iterator[dict[str, tf.Tensor]]:
        """A block in which each scheduled setting of the config reads as its present value.

        It gives the metrics that `logged` needs: the value of each Keras schedule as it begins.
        """
        by_keras = {
            name: self._at_next_step(name, schedule)
            for name in self._custom
            if (schedule := self._keras_schedule(name)) is not None
        }
        others = [name for name in self._custom if name not in self._rates]
        values = {name: tf.identity({**knobs, **by_keras}[name]) for name in others}
        self.current = {**knobs, **values}
        try:
            with self._config.standing_in(values):
                yield {f"_scheduled_{name}": value for name, value in by_keras.items()}
        except tf.errors.OperatorNotAllowedInGraphError as error:
            if not values:
                raise
            raise UsageError(
                f"The update branches on a tensor. If that is {' or '.join(values)}, it cannot "
                "follow a schedule: give a number."
            ) from error
        for name, value in values.items():
            if not is_used(value) and name not in self._read_on_host:
                raise UsageError(
                    f"The update does not read {name}, so it cannot follow this schedule. Give a "
                    "number."
                )

    def tensor(self, name: str, knobs: Mapping[str, Any], iterations: Any) -> tf.Tensor:
        """The rate `name` in compiled code, for an optimiser that has made `iterations` steps."""
        source = self._source(name)
        rate = knobs[source] if source in knobs else self.current[source]
        if (assigned := knobs.get(f"_assigned_{name}")) is None:
            return rate  # An algorithm made these knobs itself.
        if (schedule := self._keras_schedule(name)) is not None:
            rate = tf.cast(schedule(tf.convert_to_tensor(iterations)), tf.float32)
        return tf.where(assigned < 0, rate, assigned)

    def logged(self, knobs: Mapping[str, float], metrics: Mapping[str, float]) -> dict[str, float]:
        """The values with which an update began, where they are not its `knobs` of those names."""
        values = {
            name: metrics[f"_scheduled_{name}"]
            for name in self._custom
            if f"_scheduled_{name}" in metrics
        }
        for name in self._rates:
            if knobs.get(f"_assigned_{name}", _NOT_ASSIGNED) >= 0:
                values[name] = knobs[f"_assigned_{name}"]
        return values

    def state_dict(self) -> State:
        self._take_assignments()
        return {"assigned": dict(self.assigned), "settings": dict(self._rates)}

    def load_state_dict(self, state: Mapping[str, Any] | None) -> None:
        """Follows the loading of the optimisers' variables, which is no assignment."""
        for watch in self._watches:
            watch.poll()
        # A rate that is given on resuming wins over what was assigned before.
        is_same = state and state["settings"].items() <= self._rates.items()
        self.assigned = dict(state["assigned"]) if state and is_same else {}
        self._show(self._watches)

    @functools.cached_property
    def _custom(self) -> dict[str, Any]:
        """The schedules and functions. An agent that only acts does without them."""
        stored = getattr(self._config, "schedules", {})
        return {name: self._given.get(name) or rebuilt(name, own) for name, own in stored.items()}

    def _source(self, name: str) -> str:
        """The setting that decides the rate `name`."""
        return RATE if self._rates.get(name, name) is None else name

    def _keras_schedule(self, name: str) -> LearningRateSchedule | None:
        schedule = self._custom.get(self._source(name))
        return schedule if isinstance(schedule, LearningRateSchedule) else None

    def _of_function(self, name: str, progress: float, steps: int) -> float | None:
        function = self._custom.get(name)
        if function is None or isinstance(function, LearningRateSchedule):
            return None
        return float(self._config.checked(name, call_function(name, function, progress, steps)))

    def _at_next_step(self, name: str, schedule: LearningRateSchedule) -> tf.Tensor:
        """A Keras schedule counts gradient steps: its own optimiser's, or else the first one's."""
        optimizer = self._counters.get(name) or next(iter(self._counters.values()))
        return tf.cast(schedule(tf.convert_to_tensor(optimizer.iterations)), tf.float32)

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
                self.assigned |= dict.fromkeys(watch.names, self._config.checked(RATE, rate))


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
