"""What the algorithms that learn from minibatches of transitions share."""

from typing import TypeVar

import tensorflow as tf

from tfrl.agents.base import Agent, ModelT
from tfrl.configs.agent import OffPolicyConfig
from tfrl.ops.control import Metrics, fold, repeat
from tfrl.programs.compiled import Knobs
from tfrl.replay.buffer import Replay, Transitions
from tfrl.replay.sources import Minibatches, ReplaySource
from tfrl.spaces.batch import Batch

ConfigT = TypeVar("ConfigT", bound=OffPolicyConfig)


class OffPolicyAgent(Agent[ConfigT, ModelT]):
    """Hands each batch to its `source`, and learns from the minibatches that are then due.

    Subclasses write `learn`. The source is a replay, unless the agent is given another.
    """

    source_class = ReplaySource

    @property
    def replay(self) -> Replay:
        """The source's replay, if it has one."""
        return self.source.replay  # type: ignore[attr-defined, no-any-return]

    @replay.setter
    def replay(self, replay: Replay) -> None:
        self.source.replay = replay  # type: ignore[attr-defined]

    def learn(
        self, sample: Transitions, knobs: Knobs, seed: tf.Tensor
    ) -> tuple[Metrics, tf.Tensor]:
        """One gradient step; returns its metrics and each sample's absolute TD error `[B]`."""
        raise NotImplementedError

    def setup(self, num_envs: int) -> None:
        self.source.setup(self, num_envs)

    def rollout_length(self, num_envs: int) -> int:
        return max(1, self.config.train_every // num_envs)

    def epsilon(self, steps: int) -> float:
        is_random = self.config.random_warmup and steps < self.config.learning_starts
        return 1.0 if is_random else super().epsilon(steps)

    def schedules(self, before: int, after: int) -> dict[str, float]:
        own = self.source.schedules(before, after, self.progress(before))
        return super().schedules(before, after) | own

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        due = self.source.minibatches(batch, knobs)
        if due.count is None:
            return self._learn_sample(due.draw(seed), knobs, seed)
        return self._gradient_steps(due, knobs, seed)

    def _gradient_steps(self, due: Minibatches, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        def step(number: tf.Tensor) -> Metrics:
            own = fold(seed, number)
            return self._learn_sample(due.draw(own), knobs, fold(own, 0))

        return repeat(step, due.count)

    def _learn_sample(self, sample: Transitions, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        scaled = sample._replace(reward=self.scaled(sample.reward))
        metrics, error = self.learn(scaled, knobs, seed)
        self.source.report_errors(sample, error)
        return metrics | {"td_error": tf.reduce_mean(error) * self.model.value_scale}
