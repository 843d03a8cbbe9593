"""Holds a policy to its teacher or to its first weights while the critic learns, then lets go."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfrl.configs.registry import code_name
from tfrl.errors import UsageError
from tfrl.models.q import QModel
from tfrl.models.sublayers import computes_in_float16
from tfrl.ops.control import Metrics, fold, merge_leading, repeat
from tfrl.optim.loss_scale import LossScale
from tfrl.optim.optimizer import Optimizer
from tfrl.optim.stepper import Stepper
from tfrl.programs.compiled import Knobs
from tfrl.programs.tracing import dependencies
from tfrl.spaces.batch import Batch
from tfrl.spaces.layout import map_structure
from tfrl.state import State
from tfrl.teaching.lessons import Lessons, label_names

_LONGEST_HOLD = 20_000
# What a teacher goes by where nothing has told the agent how long its run is.
_USUAL_RUN = 100_000
# Imitation: the steps that are kept, a minibatch, the steps for each gradient step, and its rate.
_CAPACITY, _BATCH_SIZE, _EVERY, _RATE = 20_000, 128, 2, 1e-3
# The chance that a cloned choice leaves to other actions, so that it still explores.
_DOUBT = 0.05


def split_teacher(settings: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """`settings` with the teacher's name in its place, and the teacher."""
    teacher = settings.get("teacher")
    is_object = not isinstance(teacher, str | None)
    return {**settings} | ({"teacher": code_name(teacher)} if is_object else {}), teacher


class Guidance:
    """What surrounds the updates of an agent that starts from a teacher or from trained weights.

    For `hold_steps`, whatever an update does to the policy's weights is undone, so only the critic
    learns. The policy copies the teacher instead, which hands the acting over as in DAgger. Over
    `release_steps`, a growing share of each update stays, and the imitation fades.

    A Q-learner's policy is its critic, so there imitation alone holds it: to the teacher, or else
    to a copy of its first weights.

    Imitation has an Adam of its own. Its pull is thus independent of the units of any other loss.

    Attributes:
        teacher: Whatever `player_of` takes, or `None`.
    """

    def __init__(self, agent: Any, teacher: Any) -> None:
        self._agent, self.teacher, config = agent, teacher, agent.config
        self._lengths = {"hold_steps": config.hold_steps, "release_steps": config.release_steps}
        if agent.source.is_fixed:
            if teacher is not None:
                raise UsageError("A teacher acts in an environment, and this agent has a log.")
            self._lengths = dict.fromkeys(self._lengths, 0)
        self._is_greedy = isinstance(agent.model, QModel)
        self._imitates = teacher is not None or self._is_greedy
        self._is_on = False

    def lengths(self, run_steps: int | None = None) -> dict[str, int]:
        """`hold_steps` and `release_steps`. The first call settles those that were left open."""
        if None in self._lengths.values():
            agent, unknown = self._agent, 0 if self.teacher is None else _USUAL_RUN
            tenth = min(
                math.ceil((agent.schedule_steps or run_steps or unknown) / 10), _LONGEST_HOLD
            )
            waiting = getattr(agent.config, "learning_starts", 0)
            # A policy that climbs a critic of actions needs longest, and one that learns from
            # fresh rollouts needs none. A margin keeps a Q-learner from learning what is better.
            tenths = 1 if self._is_greedy else 3 if agent.replays else 0
            usual = {"hold_steps": waiting + tenth, "release_steps": tenths * tenth}
            self._lengths = usual | {k: n for k, n in self._lengths.items() if n is not None}
        return self._lengths

    def teacher_share(self, steps: int) -> float:
        """The chance that the teacher acts: it falls from 1 to 0 in the middle half of the hold."""
        hold = self.lengths()["hold_steps"]
        return min(max(1.5 - 2 * steps / hold, 0.0), 1.0) if hold else 0.0

    def needs_labels(self, steps: int) -> bool:
        return steps < sum(self.lengths().values())

    def schedules(self, before: int, after: int) -> dict[str, float]:
        """Further knobs, as `Agent.schedules` gives them."""
        if not self._is_on:
            return {}
        hold, release = self.lengths()["hold_steps"], self.lengths()["release_steps"]
        freedom = 1.0 if before >= hold + release else max(before - hold, 0) / max(release, 1)
        knobs = {"policy_freedom": freedom}
        if self._imitates:
            due = after // _EVERY - before // _EVERY
            knobs |= {"_imitation_steps": float(math.ceil(due * (1 - freedom)))}
        return knobs | (
            {} if self.teacher is None else {"teacher_share": self.teacher_share(before)}
        )

    def setup(self, num_envs: int) -> None:
        """Follows the algorithm's own `setup`. With nothing to hold to, it creates nothing."""
        self._is_on = self.teacher is not None or set(self._lengths.values()) != {0}
        if not self._is_on:
            return
        agent = self._agent
        agent.add_state("guidance", self)
        self._held = [] if self._is_greedy else self._policy_weights()
        self._before = [tf.Variable(weight.numpy(), trainable=False) for weight in self._held]
        if self._imitates:
            self._lessons = Lessons(agent.model, _CAPACITY, num_envs, _DOUBT)
            agent.add_state("lessons", self._lessons.replay)
            self._optimizer = agent.add_state("imitation_optimizer", self._imitation_optimizer())
        if self._imitates and self.teacher is None:
            self._first_weights = agent.make_target()

    def before_update(self, knobs: Knobs) -> None:
        """Graph code."""
        if self._is_on and self._held:
            _when(knobs["policy_freedom"] < 1, self._remember_policy)

    def for_algorithm(self, batch: Batch) -> Batch:
        """`batch` without the labels, since an algorithm expects only its own `extras`."""
        labels = label_names(self._agent.spaces)
        return batch.replace(extras={k: x for k, x in batch.extras.items() if k not in labels})

    def after_update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        """Graph code. It comes last, so that imitation sees the statistics that acting will."""
        if not self._is_on:
            return {}
        freedom = knobs["policy_freedom"]
        if self._held:
            _when(freedom < 1, lambda: self._shorten_step(freedom))
        if not self._imitates:
            return {}
        batch = self._labelled_by_first_weights(batch) if self.teacher is None else batch
        self._lessons.push(batch.replace(valid=batch.valid & (freedom < 1), info={}))
        rate = {self._optimizer.steppers[0].rate_name: _RATE * (1 - freedom) ** 3}

        def imitate(number: tf.Tensor) -> Metrics:
            # An algorithm numbers the parts of its seed from 0 up, and transforms from -1 down.
            steps = self._lessons.sample(_BATCH_SIZE, fold(seed, 2**30 + number))
            with tf.GradientTape() as tape:
                loss = self._lessons.loss(steps)
            self._optimizer.minimize(tape, loss, rate)
            return {"imitation_loss": loss}

        due = tf.cast(knobs["_imitation_steps"], tf.int32)
        return repeat(imitate, tf.where(self._lessons.replay.size() > 0, due, 0))

    def state_dict(self) -> State:
        return dict(self._lengths)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._lengths = {name: state[name] for name in self._lengths}

    def _policy_weights(self) -> list[keras.Variable]:
        """Those that decide a sampled action, and the temperature, which waits for them."""
        model, temperature = self._agent.model, self._agent.parts.get("temperature")
        inputs = map_structure(tf.constant, model.example_inputs(2, masked=False, sample=True))
        weights, *_ = dependencies(
            lambda: [model.serve(inputs, False)[name] for name in model.spaces.action_layout.names],
            model.trainable_variables,
        )
        return weights + (temperature.variables if temperature else [])

    def _imitation_optimizer(self) -> Optimizer:
        """Without the model's own losses, which the algorithm's steps have."""
        optimization = self._agent.optimization
        weights = optimization.names_of(self._lessons.weights())
        rate = optimization.rates.declare(_RATE, "imitation")
        stepper = Stepper(keras.optimizers.Adam(), weights, optimization.rates, rate)
        scale = LossScale() if computes_in_float16(self._agent.model) else None
        return Optimizer(
            weights, [stepper], optimization.guard, "the imitation loss", loss_scale=scale
        )

    def _remember_policy(self) -> None:
        for before, weight in zip(self._before, self._held, strict=True):
            before.assign(weight)

    def _shorten_step(self, share: tf.Tensor) -> None:
        for before, weight in zip(self._before, self._held, strict=True):
            weight.assign(before + tf.cast(share, before.dtype) * (weight - before))

    def _labelled_by_first_weights(self, batch: Batch) -> Batch:
        model, steps = self._agent.model, batch.replace(extras={}).map(merge_leading)
        inputs = {"action_mask": steps.action_mask, "state": steps.state}
        with self._first_weights.active():
            action = model.decide(steps.observation, inputs, True).action
        labels = [tf.reshape(part, [*batch.valid.shape, *part.shape[1:]]) for part in action]
        labels = [tf.cast(part, tf.float32) for part in labels]
        return batch.replace(extras=dict(zip(label_names(model.spaces), labels, strict=True)))


def _when(condition: tf.Tensor, work: Callable[[], None]) -> None:
    """A loop of one pass or none. In XLA a conditional would copy the variables each time."""

    def once(_: tf.Tensor) -> list[tf.Tensor]:
        work()
        return [tf.constant(False)]

    tf.while_loop(lambda is_due: is_due, once, [condition])
