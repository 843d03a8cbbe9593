"""Hindsight experience replay. Andrychowicz et al. 2017, arXiv:1707.01495."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.agents.base import Agent
from tfrl.envs.goals import Goals
from tfrl.replay.sources import HINDSIGHT
from tfrl.spaces.batch import Batch
from tfrl.spaces.columns import Columns, columns_of
from tfrl.training.collector import Collector
from tfrl.training.rollouts import Finished

# A longer episode is relabelled in parts, so that one which never ends is learned from too.
_MAX_EPISODE_STEPS = 1000


class HindsightCollector(Collector):
    """Adds to each `[T, N]` batch copies of earlier steps, with goals that were reached.

    When an episode ends, each of its steps gets k copies. They wait in a queue, from which every
    batch takes T for each environment, as `extras["hindsight"]` of the shape `[T, N * k]`. So
    batches keep one shape, and the replay and the compiled update need know nothing of goals.
    """

    def __init__(self, agent: Agent[Any, Any], collector: Collector) -> None:
        self._agent, self._collector = agent, collector
        self.envs, self.num_envs = collector.envs, collector.num_envs
        self.steps_per_batch = collector.steps_per_batch
        self._goals = Goals(agent.spaces, collector.envs)
        # For each environment: its episode so far `[L]`, and its waiting copies `[L, k]`.
        self._episodes: list[Columns] = [{} for _ in range(self.num_envs)]
        self._queues: list[Columns] = [{} for _ in range(self.num_envs)]
        self._relabelled = 0

    @property
    def actor(self) -> Any:
        return getattr(self._collector, "actor", None)

    def collect(self) -> Batch:
        batch: Batch = self._collector.collect()
        self.environment_seconds = self._collector.environment_seconds
        columns = columns_of(self._agent.spaces, batch)
        for env in range(self.num_envs):
            self._add(env, {k: part[batch.valid[:, env], env] for k, part in columns.items()})
        return batch.replace(extras=batch.extras | {HINDSIGHT: self._take_copies(columns)})

    def learn(self, update: Callable[[], None]) -> float:
        seconds = self._collector.learn(update)
        self.environment_seconds = self._collector.environment_seconds
        return seconds

    def follow_update(self) -> None:
        self._collector.follow_update()

    def take_episodes(self) -> list[Finished]:
        return self._collector.take_episodes()

    def metrics(self) -> dict[str, float]:
        return self._collector.metrics()

    def state_dict(self) -> dict[str, Any]:
        own = {"episodes": list(self._episodes), "queues": list(self._queues)}
        return self._collector.state_dict() | {HINDSIGHT: own | {"relabelled": self._relabelled}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._collector.load_state_dict(state)
        own = state[HINDSIGHT]
        self._episodes, self._queues = list(own["episodes"]), list(own["queues"])
        self._relabelled = own["relabelled"]

    def _add(self, env: int, steps: Columns) -> None:
        steps = _joined(self._episodes[env], steps)
        ends = steps["terminated"] | steps["truncated"]
        # Episodes also restart unannounced, as when a run resumes without its environment's state.
        achieved = self._goals.achieved
        jumps = steps[f"observation/{achieved}"][1:] != steps[f"next_observation/{achieved}"][:-1]
        ends[:-1] |= jumps.any(tuple(range(1, jumps.ndim)))
        ends[-1:] |= len(ends) >= _MAX_EPISODE_STEPS
        start = 0
        for end in (np.flatnonzero(ends) + 1).tolist():
            copies = self._relabel(env, _rows(steps, slice(start, end)))
            self._queues[env], start = _joined(self._queues[env], copies), end
        self._episodes[env] = _rows(steps, slice(start, None))

    def _relabel(self, env: int, episode: Columns) -> Columns:
        """k copies `[L, k]` of an episode's steps `[L]`, each with a goal that it went on to."""
        config, goals = self._agent.config, self._goals
        length, count = len(episode["reward"]), config.hindsight_copies
        rng = np.random.default_rng([self._agent.seed, 2, self._relabelled])
        self._relabelled += 1
        earliest = np.arange(length) if config.hindsight_goal == "future" else [length - 1] * length
        later = rng.integers(np.reshape(earliest, (-1, 1)), length, (length, count))

        copies = {name: np.repeat(part[:, None], count, 1) for name, part in episode.items()}
        goal = episode[f"next_observation/{goals.achieved}"][later]
        for side in ("observation", "next_observation"):
            copies[f"{side}/{goals.desired}"][...] = goal
        copies["reward"], copies["terminated"] = goals.outcomes(env, episode, goal)
        copies["truncated"][...] = False
        copies["truncated"][-1] = ~copies["terminated"][-1]
        return copies

    def _take_copies(self, like: Columns) -> Columns:
        """Where a queue runs short, the rest is not `valid`."""
        length, count = len(like["reward"]), self._agent.config.hindsight_copies
        taken = {
            name: np.zeros((length, self.num_envs * count, *part.shape[2:]), part.dtype)
            for name, part in like.items()
        }
        for env, queue in enumerate(self._queues):
            for name, part in _rows(queue, slice(length)).items():
                taken[name][: len(part), env * count : (env + 1) * count] = part
            self._queues[env] = _rows(queue, slice(length, None))
        return taken


def with_hindsight(agent: Any, collector: Collector) -> Collector:
    """`collector`, with relabelled copies if the agent's settings ask for them."""
    is_wanted = getattr(getattr(agent, "config", None), "hindsight", False)
    return HindsightCollector(agent, collector) if is_wanted else collector


def _rows(columns: Columns, rows: slice) -> Columns:
    return {name: part[rows] for name, part in columns.items()}


def _joined(first: Columns, second: Columns) -> Columns:
    parts: Sequence[Columns] = [first, second] if first else [second]
    return {name: np.concatenate([one[name] for one in parts]) for name in second}
