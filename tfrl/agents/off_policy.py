"""The base of the algorithms that learn from minibatches of transitions."""

from typing import TypeVar

import tensorflow as tf

from tfrl.agents.base import Agent, ModelT
from tfrl.configs.agent import OffPolicyConfig
from tfrl.errors import UsageError
from tfrl.ops.control import Metrics, fold, repeat
from tfrl.programs.compiled import Knobs
from tfrl.replay.buffer import Replay
from tfrl.replay.log_returns import LogReturns
from tfrl.replay.samples import Sequences, Transitions, Windows
from tfrl.replay.sources import Minibatches, ReplaySource
from tfrl.spaces.batch import Batch
from tfrl.transforms.costs import ReplayCostLimits

ConfigT = TypeVar("ConfigT", bound=OffPolicyConfig)
# A network that starts at zero would take long to reach larger values.
_MAX_SCALED_MEAN = 10


class OffPolicyAgent(Agent[ConfigT, ModelT]):
    """Learns from a replay, from a log, or from both. It takes the arguments of `Agent`.

    A subclass writes `default_model`, `setup`, which calls this one's, and `learn`.
    tfrl/agents/iql.py is a whole one.

    Examples:
        >>> issubclass(tfrl.SAC, tfrl.OffPolicyAgent)
        True
    """

    replays, source_class, limits_class = True, ReplaySource, ReplayCostLimits
    limits: ReplayCostLimits
    # True where `learn` gives its observations only to the model's methods, which take a `History`.
    takes_memory = False

    @property
    def replay(self) -> Replay:
        """The source's replay, if it has one."""
        return self.source.replay  # type: ignore[attr-defined, no-any-return]

    def learn(
        self, sample: Transitions, knobs: Knobs, seed: tf.Tensor
    ) -> tuple[Metrics, tf.Tensor]:
        """One gradient step; returns its metrics and each sample's absolute TD error `[B]`."""
        raise NotImplementedError

    def check_memory(self) -> None:
        super().check_memory()
        if self.model.state_size and (not self.source.keeps_memory or self.config.hindsight):
            raise UsageError(
                "A memory learns from sequences with their stored state, which a log, prefill and "
                "hindsight's copies lack. Do without them, or stack observations in its place."
            )

    def setup(self, num_envs: int) -> None:
        if self.source.returns and self.config.normalize_rewards and not self.model.has_learned:
            self.model.value_scale.assign(self.fit_values(self.source.returns))

    def fit_values(self, returns: LogReturns) -> float:
        """Readies a new model for a log's returns, and gives the unit that it is to learn in."""
        if self.model.start_values_at(returns.mean / returns.spread):
            return returns.spread
        return max(returns.spread, abs(returns.mean) / _MAX_SCALED_MEAN)

    def rollout_length(self, num_envs: int) -> int:
        return max(1, self.config.train_every // num_envs)

    def epsilon(self, steps: int) -> float:
        own = super().epsilon(steps)
        is_random = self.config.random_warmup and steps < self.config.learning_starts
        return 1.0 if is_random else own

    def schedules(self, before: int, after: int) -> dict[str, float]:
        own = self.source.schedules(before, after, self.progress(before))
        return super().schedules(before, after) | own

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        due = self.source.minibatches(batch, knobs)
        if due.count is None:
            return self._gradient_step(due, knobs, seed)
        return self._gradient_steps(due, knobs, seed)

    def _gradient_steps(self, due: Minibatches, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        return repeat(lambda number: self._gradient_step(due, knobs, fold(seed, number)), due.count)

    def _gradient_step(self, due: Minibatches, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        drawn, metrics = self._draw(due, seed)
        with self.minibatch(drawn.first_steps):
            return metrics | self._learn_sample(drawn.transitions(), knobs, fold(seed, 0))

    def _draw(self, due: Minibatches, seed: tf.Tensor) -> tuple[Windows | Sequences, Metrics]:
        """A minibatch after the transforms, and their metrics."""
        drawn = due.draw(seed)
        steps, metrics = self.transformed(drawn.steps, seed)
        return drawn._replace(steps=steps), metrics

    def _learn_sample(self, sample: Transitions, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        metrics, error = self.learn(sample, knobs, seed)
        self.source.report_errors(sample.index, error)
        return metrics | {"td_error": tf.reduce_mean(error) * self.model.value_scale}
