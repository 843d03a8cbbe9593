"""Where an agent's transitions come from: its own steps, a replay of them, or a log."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfrl.configs.schedules import scheduled
from tfrl.errors import UsageError
from tfrl.ops.control import merge_leading
from tfrl.programs.compiled import Knobs
from tfrl.replay.buffer import Replay, Transitions
from tfrl.replay.log_returns import LogReturns
from tfrl.spaces.batch import Batch
from tfrl.spaces.columns import batch_of, columns_of

if TYPE_CHECKING:
    from tfrl.agents.base import Agent

# The entry of `Batch.extras` with the columns of relabelled steps.
HINDSIGHT = "hindsight"


@dataclasses.dataclass(frozen=True)
class Minibatches:
    """The `count` minibatches that are due, or `None` for always one. `draw(seed)` gives one."""

    count: Any
    draw: Callable[[tf.Tensor], Transitions]


class Source:
    """Batches of the agent's own steps, which on-policy agents learn from as they come.

    An off-policy agent needs a subclass that can also make `minibatches`. `config` is the agent's.
    """

    # Whether the agent's own choices never reach the data, so nothing corrects a wrong guess.
    is_fixed = False
    # How many minibatches in a row may be drawn before any of them is learned from.
    draws_ahead = 1
    # The size of the returns, where all the data is known beforehand.
    returns: LogReturns | None = None
    # The largest running sum of discounted rewards in what it holds from the start.
    largest_return = 0.0
    # The steps that a batch counts for, where that is not its size.
    steps_per_batch: int | None = None

    def __init__(self, config: Any) -> None:
        self.config = config

    def setup(self, agent: "Agent[Any, Any]", num_envs: int) -> None:
        """Allocates any storage, and adds it to the agent's state."""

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

    def report_errors(self, sample: Transitions, error: tf.Tensor) -> None:
        """Hears the absolute TD errors `[B]` of a minibatch."""


class ReplaySource(Source):
    """Stores each batch in `replay`, and draws a burst of minibatches every `train_every` steps."""

    replay_class = Replay

    def setup(self, agent: "Agent[Any, Any]", num_envs: int) -> None:
        config, self._spaces = self.config, agent.spaces
        # Relabelled copies are stored as the steps of further environments.
        width = 1 + config.hindsight_copies * config.hindsight
        self.replay = self.replay_class(
            agent.spaces,
            config.buffer_size * width,
            num_envs=num_envs * width,
            n_step=config.n_step,
            gamma=config.gamma,
            priority_alpha=config.priority_alpha if config.prioritized else None,
        )
        agent.add_state("replay", self.replay)
        # With priorities, each gradient step changes what the next one draws.
        self.draws_ahead = 1 if config.prioritized else config.gradient_steps

    def schedules(self, before: int, after: int, progress: float) -> dict[str, float]:
        config = self.config
        first = max(before, config.learning_starts - 1, 0)
        bursts = max(0, after // config.train_every - first // config.train_every)
        return {
            "gradient_steps": float(bursts * config.gradient_steps),
            "_beta": scheduled("linear", config.priority_beta, 1.0, progress),
        }

    def minibatches(self, batch: Batch, knobs: Knobs) -> Minibatches:
        self.replay.push(self.with_copies(batch))
        due = tf.cast(knobs["gradient_steps"], tf.int32)
        return Minibatches(
            tf.where(self.replay.size() > 0, due, 0),
            lambda seed: self.replay.sample(self.config.batch_size, seed=seed, beta=knobs["_beta"]),
        )

    def report_errors(self, sample: Transitions, error: tf.Tensor) -> None:
        if self.config.prioritized:
            self.replay.update_priorities(sample.index, error)

    def with_copies(self, batch: Batch) -> Batch:
        if not self.config.hindsight:
            return batch
        if HINDSIGHT not in batch.extras:
            raise UsageError("With hindsight, batches must come from a Trainer's collect.")
        copies = dict(batch.extras[HINDSIGHT])
        if (limit := self.config.clip_rewards) is not None:
            copies["reward"] = tf.clip_by_value(copies["reward"], -limit, limit)
        own = columns_of(self._spaces, batch)
        return batch_of(self._spaces, {k: tf.concat([own[k], copies[k]], 1) for k in own})


class LogSource(Source):
    """Each batch is one minibatch of a log, and counts as one step.

    `batch.extras["discount"]` is gamma to the power of the time gap, or 0 after termination.
    """

    is_fixed = True

    def __init__(self, config: Any, returns: LogReturns) -> None:
        super().__init__(config)
        self.returns = returns
        online = {"prioritized": False, "n_step": 1, "normalize_rewards": False, "hindsight": False}
        for name, usual in online.items():
            if getattr(config, name, usual) != usual:
                raise UsageError(f"From a log, {name} must be {str(usual).lower()}.")

    def steps_in(self, batch: Batch) -> int:
        return 1

    def minibatches(self, batch: Batch, knobs: Knobs) -> Minibatches:
        flat = batch.map(merge_leading)
        sample = Transitions(
            flat.observation,
            flat.action,
            flat.reward,
            flat.extras["discount"],
            flat.next_observation,
            flat.action_mask,
            flat.next_action_mask,
            weight=tf.cast(flat.valid, tf.float32),
            index=tf.range(flat.reward.shape[0]),
        )
        return Minibatches(None, lambda seed: sample)
