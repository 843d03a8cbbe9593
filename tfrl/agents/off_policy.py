"""What the algorithms with a replay of transitions share."""

from typing import TypeVar

import tensorflow as tf

from tfrl.agents.base import Agent, ModelT
from tfrl.agents.compiled import Knobs
from tfrl.agents.logged import logged_transitions
from tfrl.configs.agent import OffPolicyConfig
from tfrl.configs.schedules import scheduled
from tfrl.data.batch import Batch
from tfrl.data.replay import Replay, Transitions
from tfrl.ops.control import Metrics, fold, repeat

ConfigT = TypeVar("ConfigT", bound=OffPolicyConfig)


class OffPolicyAgent(Agent[ConfigT, ModelT]):
    """Stores each batch, then runs the gradient steps that are due. Subclasses write `learn`."""

    def learn(
        self, sample: Transitions, knobs: Knobs, seed: tf.Tensor
    ) -> tuple[Metrics, tf.Tensor]:
        """One gradient step; returns its metrics and each sample's absolute TD error `[B]`."""
        raise NotImplementedError

    def setup(self, num_envs: int) -> None:
        config = self.config
        if self.from_log:
            return
        self.replay = Replay(
            self.spaces,
            config.buffer_size,
            num_envs=num_envs,
            n_step=config.n_step,
            gamma=config.gamma,
            priority_alpha=config.priority_alpha if config.prioritized else None,
        )
        self.track(self.replay.variables)

    def rollout_length(self, num_envs: int) -> int:
        return max(1, self.config.train_every // num_envs)

    def epsilon(self, steps: int) -> float:
        return 1.0 if steps < self.config.learning_starts else super().epsilon(steps)

    def schedules(self, before: int, after: int) -> dict[str, float]:
        config = self.config
        if self.from_log:
            return super().schedules(before, after)
        first = max(before, config.learning_starts - 1, 0)
        bursts = max(0, after // config.train_every - first // config.train_every)
        return super().schedules(before, after) | {
            "gradient_steps": float(bursts * config.gradient_steps),
            "_beta": scheduled("linear", config.priority_beta, 1.0, self.progress(before)),
        }

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        if self.from_log:
            metrics, error = self.learn(logged_transitions(batch), knobs, seed)
            return metrics | {"td_error": tf.reduce_mean(error)}
        self.replay.push(batch)
        due = tf.cast(knobs["gradient_steps"], tf.int32)
        return self._gradient_steps(tf.where(self.replay.size() > 0, due, 0), knobs, seed)

    def _gradient_steps(self, count: tf.Tensor, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        def step(number: tf.Tensor) -> Metrics:
            own = fold(seed, number)
            return self._learn_sample(self._draw(knobs, own), knobs, own)

        return repeat(step, count)

    def _draw(self, knobs: Knobs, seed: tf.Tensor) -> Transitions:
        sample = self.replay.sample(self.config.batch_size, seed=seed, beta=knobs["_beta"])
        return sample._replace(reward=self.scaled(sample.reward))

    def _learn_sample(self, sample: Transitions, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        metrics, error = self.learn(sample, knobs, fold(seed, 0))
        if self.config.prioritized:
            self.replay.update_priorities(sample.index, error)
        return metrics | {"td_error": tf.reduce_mean(error) * self.model.value_scale}
