"""Where an agent's transitions come from: its own steps, a replay of them, or a log."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.configs.schedules import scheduled
from tfrl.errors import UsageError
from tfrl.programs.compiled import Knobs
from tfrl.replay.buffer import Replay
from tfrl.replay.log_returns import LogReturns
from tfrl.replay.samples import Sequences, Windows
from tfrl.spaces.batch import Batch
from tfrl.spaces.columns import batch_of, columns_of
from tfrl.spaces.description import Spaces
from tfrl.state import Stateful

# The entry of `Batch.extras` with the columns of relabelled steps.
HINDSIGHT = "hindsight"


@dataclasses.dataclass(frozen=True)
class Minibatches:
    """The `count` minibatches that are due, or `None` for always one.

    `draw(seed)` gives one: `Windows`, or `Sequences` if the steps hold a memory's state.
    """

    count: Any
    draw: Callable[[tf.Tensor], Any]


class Source:
    """Batches of the agent's own steps, which on-policy agents learn from as they come.

    An off-policy agent needs a subclass that can also make `minibatches`.
    """

    # Whether the agent's own choices never reach the data, so nothing corrects a wrong guess.
    is_fixed = False
    # Whether all its steps come with a memory's state, and in order.
    keeps_memory = False
    # How many minibatches in a row may be drawn before any of them is learned from.
    draws_ahead = 1
    # The size of the returns, where all the data is known beforehand.
    returns: LogReturns | None = None
    # Of the steps that it holds from the start: raw observations by leaf, and the largest running
    # sum of discounted rewards.
    observations: Mapping[str, np.ndarray] | None = None
    largest_return = 0.0
    # The steps that a batch counts for, where that is not its size.
    steps_per_batch: int | None = None

    def setup(self, config: Any, spaces: Spaces, num_envs: int) -> dict[str, Stateful]:
        """Allocates any storage for an agent with this `config`; returns it, for checkpoints."""
        return {}

    def steps_in(self, batch: Batch) -> int:
        """The steps that `batch` counts for."""
        return self.steps_per_batch or np.asarray(batch.reward).size

    def schedules(self, before: int, after: int, progress: float) -> dict[str, float]:
        """Further knobs, as `Agent.schedules` gives them."""
        return {}

    def with_copies(self, batch: Batch) -> Batch:
        """A batch of tensors, and beside its steps any relabelled ones that came with it."""
        return batch

    def minibatches(self, batch: Batch, knobs: Knobs) -> Minibatches:
        """Takes in a batch of tensors, and offers the minibatches that are now due."""
        raise NotImplementedError

    def report_errors(self, index: tf.Tensor, error: tf.Tensor) -> None:
        """Takes the absolute TD errors `[B]` of a minibatch."""


class ReplaySource(Source):
    """Stores each batch in `replay`, and draws a burst of minibatches every `train_every` steps."""

    keeps_memory = True

    def __init__(self, replay_class: type[Replay] = Replay) -> None:
        self._replay_class, self._length = replay_class, 1

    def setup(self, config: Any, spaces: Spaces, num_envs: int) -> dict[str, Stateful]:
        self._config, self._spaces = config, spaces
        # Relabelled copies are stored as the steps of further environments.
        width = 1 + config.hindsight_copies * config.hindsight
        self.replay = self._replay_class(
            spaces,
            config.buffer_size * width,
            num_envs=num_envs * width,
            n_step=config.n_step,
            gamma=config.gamma,
            priority_alpha=config.priority_alpha if config.prioritized else None,
        )
        # With priorities, each gradient step changes what the next one draws.
        self.draws_ahead = 1 if config.prioritized else config.gradient_steps
        return {"replay": self.replay}

    def schedules(self, before: int, after: int, progress: float) -> dict[str, float]:
        config = self._config
        first = max(before, config.learning_starts - 1, 0)
        bursts = max(0, after // config.train_every - first // config.train_every)
        return {
            "gradient_steps": float(bursts * config.gradient_steps),
            "_beta": scheduled("linear", config.priority_beta, 1.0, progress),
        }

    def minibatches(self, batch: Batch, knobs: Knobs) -> Minibatches:
        config, replay = self._config, self.replay
        replay.push(self.with_copies(batch))

        self._length = length = 1 if batch.state is None else config.sequence_length

        def draw(seed: tf.Tensor) -> Windows | Sequences:
            given = {"gamma": config.gamma, "seed": seed, "beta": knobs["_beta"]}
            if batch.state is None:
                return replay.sample_windows(config.batch_size, **given)
            count = -(-config.batch_size // length)
            return replay.sample_for_memory(count, length, config.burn_in, **given)

        due = tf.cast(knobs["gradient_steps"], tf.int32)
        return Minibatches(tf.where(replay.size() > 0, due, 0), draw)

    def report_errors(self, index: tf.Tensor, error: tf.Tensor) -> None:
        if self._config.prioritized:
            # A sequence's mean error is the priority of the step that it was drawn for.
            index, error = (tf.reshape(part, [self._length, -1]) for part in (index, error))
            self.replay.update_priorities(index[0], tf.reduce_mean(error, 0))

    def with_copies(self, batch: Batch) -> Batch:
        if not self._config.hindsight:
            return batch
        if HINDSIGHT not in batch.extras:
            raise UsageError("With hindsight, batches must come from a Trainer's collect.")
        own, copies = columns_of(self._spaces, batch), batch.extras[HINDSIGHT]
        return batch_of(self._spaces, {k: tf.concat([own[k], copies[k]], 1) for k in own})


class LogSource(Source):
    """Each batch is one minibatch of a log, and counts as one step.

    `batch.extras["discount"]` is gamma to the power of the time gap, or 0 after termination.
    """

    is_fixed, steps_per_batch = True, 1

    def __init__(
        self, returns: LogReturns, observations: Mapping[str, np.ndarray] | None = None
    ) -> None:
        self.returns, self.observations = returns, observations

    def setup(self, config: Any, spaces: Spaces, num_envs: int) -> dict[str, Stateful]:
        for name, usual in {"prioritized": False, "n_step": 1, "hindsight": False}.items():
            if getattr(config, name, usual) != usual:
                raise UsageError(f"From a log, {name} must be {str(usual).lower()}.")
        return {}

    def minibatches(self, batch: Batch, knobs: Knobs) -> Minibatches:
        steps = batch.map(lambda part: tf.reshape(part, [1, -1, *part.shape[2:]]))
        rows = steps.reward.shape[1]
        windows = Windows(steps, steps.extras["discount"], tf.ones(rows), tf.range(rows))
        return Minibatches(None, lambda seed: windows)
