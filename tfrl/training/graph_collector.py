"""Collects from an in-graph environment, and fuses rollouts and updates into one call."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.envs.graph.vector import GraphEnvs
from tfrl.errors import EnvError, UsageError
from tfrl.ops.control import scan
from tfrl.ops.trust_region import flatten
from tfrl.spaces.batch import Batch
from tfrl.training.collector import Collector, guess_statistics, prepare_online
from tfrl.training.episodes import EpisodeCounter
from tfrl.training.graph_rollout import GraphRollout
from tfrl.training.rollouts import environment_seed

# A call spans at most this much, so that Ctrl-C, budgets and the progress bar stay prompt.
_MAX_STEPS, _MAX_UPDATES = 16_384, 128


class GraphCollector(Collector):
    """`collect` makes one batch. `train` also learns from it, for many batches in one call."""

    envs: GraphEnvs

    def __init__(self, agent: Agent[Any, Any], envs: GraphEnvs) -> None:
        agent.spaces.require_same(envs.spaces, "the agent", "the environment")
        if agent.config.step_info:
            raise UsageError(
                "step_info and cost_limits read each step's info, and an in-graph environment has "
                "none. Use a Gymnasium environment, or put the number into a key of the "
                "observation."
            )
        prepare_online(agent, envs.num_envs)
        self._agent, self.envs, self.num_envs = agent, envs, envs.num_envs
        self._rollout = GraphRollout(agent, envs, environment_seed(agent.seed))
        guess_statistics(agent, envs)
        self.steps_per_batch = self._rollout.length * envs.num_envs
        self.max_updates = max(1, min(_MAX_UPDATES, _MAX_STEPS // self.steps_per_batch))
        self._collect = agent.compiler.compile(self._batch)
        self.fused = agent.compiler.compile(self._updates)
        self._counter = EpisodeCounter(envs.num_envs)
        self._steps = agent.steps
        self._valid = np.ones((self._rollout.length, envs.num_envs), bool)
        self._knob_names: list[str] = []
        self._metric_names: list[str] = []

    def collect(self) -> Batch:
        fields, faults = self._collect(np.asarray(self._agent.epsilon(self._steps), np.float32))
        batch = Batch(**fields).map(np.array)
        self._count(batch.reward, batch.done, faults.numpy())
        return batch

    def fuses(self) -> bool:
        return True

    def train(self, limit: int) -> Iterator[tuple[dict[str, float], bool]]:
        agent, size, count = self._agent, self.steps_per_batch, min(limit, self.max_updates)
        starts = range(agent.steps, agent.steps + count * size, size)
        knobs = [agent.schedules(start, start + size) for start in starts]
        self._knob_names = list(knobs[0])
        table = np.zeros((self.max_updates, 1 + len(knobs[0])), np.float32)
        table[:count] = [
            [agent.epsilon(s), *k.values()] for s, k in zip(starts, knobs, strict=True)
        ]
        numbers = np.array([count, agent.seed, agent.updates], np.int64)
        rows = zip(knobs, *(part.numpy() for part in self.fused(table, numbers)), strict=False)
        for number, (own, values, reward, done, faults) in enumerate(rows, 1):
            self._count(reward, done, faults)
            metrics = dict(zip(self._metric_names, values.tolist(), strict=True))
            yield agent.finish_update(metrics, own, size), number == count

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self._steps,
            "variables": self._rollout.state.state_dict(),
            "returns": self._counter.returns.copy(),
            "lengths": self._counter.lengths.copy(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rollout.state.load_state_dict(state["variables"])
        self._steps = state["steps"]
        self._counter.returns[:], self._counter.lengths[:] = state["returns"], state["lengths"]

    def _batch(self, epsilon: tf.Tensor) -> tuple[dict[str, Any], tf.Tensor]:
        batch = self._rollout(epsilon)
        return batch.fields(), self._faults(batch)

    def _updates(self, table: tf.Tensor, numbers: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Row i of `table` holds epsilon and the schedules of update i."""

        def update(seed: tf.Tensor, row: tf.Tensor) -> tuple[tf.Tensor, Any]:
            epsilon, *knobs = tf.unstack(row)
            batch = self._rollout(epsilon)
            named = dict(zip(self._knob_names, knobs, strict=True))
            metrics = self._agent.learn_from(batch, named, seed)
            self._metric_names = list(metrics)
            values = flatten([tf.cast(value, tf.float32) for value in metrics.values()])
            outputs = values, batch.reward, batch.done, self._faults(batch)
            return seed + tf.constant([0, 1], tf.int64), outputs

        count = tf.cast(numbers[0], tf.int32)
        return scan(update, numbers[1:], table, count=count)[1]  # type: ignore[no-any-return]

    def _faults(self, batch: Batch) -> tf.Tensor:
        """One boolean for each leaf of the observation, then the reward's and the mask's."""
        spaces, faults = self.envs.spaces, []
        layout = spaces.observation_layout
        parts = map(layout.flatten, (batch.observation, batch.next_observation))
        for leaf, *both in zip(layout.leaves, *parts, strict=True):
            if not leaf.holds_codes:
                sound = [tf.math.is_finite(tf.cast(part, tf.float32)) for part in both]
            else:
                low, end = leaf.start.astype(np.int32), (leaf.start + leaf.counts).astype(np.int32)
                both = [tf.cast(part, tf.int32) for part in both]
                sound = [(part >= low) & (part < end) for part in both]
            faults.append(~tf.reduce_all(sound[0] & sound[1]))
        faults.append(~tf.reduce_all(tf.math.is_finite(batch.reward)))
        if spaces.masked:
            choices = tf.split(batch.action_mask, spaces.mask_counts, -1)
            faults.append(~tf.reduce_all([tf.reduce_any(choice, -1) for choice in choices]))
        return tf.stack(faults)

    def _count(self, reward: np.ndarray, done: np.ndarray, faults: np.ndarray) -> None:
        if faults.any():
            names = self.envs.spaces.observation_layout.names
            kinds = [f"an {name} that is not finite or outside its space" for name in names]
            kinds += ["a reward that is not finite", "an action mask that allows no action"]
            raise EnvError(
                f"The in-graph environment gave {kinds[faults.argmax()]}, between steps "
                f"{self._steps + 1:,} and {self._steps + self.steps_per_batch:,}."
            )
        finished = self._counter.count(reward.astype(float), done, self._valid)
        self._add_episodes(self._steps, finished)
        self._steps += self.steps_per_batch
