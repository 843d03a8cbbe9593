"""Scores a policy on whole episodes."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.configs.limits import cost_limits_of, read_cost_limits
from tfrl.configs.run import MAX_EPISODE_STEPS
from tfrl.envs.infos import SUCCESS, Info, InfoTable, column_name
from tfrl.envs.vector import Envs
from tfrl.errors import UsageError
from tfrl.training.checks import check_info, check_items, check_steps
from tfrl.training.cost_report import CostReport
from tfrl.training.players import player_of


@dataclasses.dataclass(frozen=True)
class EvaluationResult:
    """The return and length of each episode, in the order of their seeds.

    `info` has an array for each number in their last `info`, with NaN where an episode lacks it.
    For a key of `cost_limits` it has the sum over each episode.
    """

    returns: np.ndarray
    lengths: np.ndarray
    # Further numbers for the run's table of evaluations.
    details: dict[str, float] = dataclasses.field(default_factory=dict)
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    # What a language model wrote, as JSON objects for the run's folder of samples.
    samples: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # Whether a time limit cut each episode, where that is known.
    truncated: np.ndarray | None = None
    cost_limits: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))

    @property
    def success_rate(self) -> float | None:
        """The share of all episodes whose `is_success` is true, or `None` if none has that key."""
        return float(np.mean(self.info[SUCCESS] > 0)) if SUCCESS in self.info else None

    @property
    def costs(self) -> dict[str, np.ndarray]:
        """Each episode's sum, for each key of `cost_limits`."""
        return {key: self.info[key] for key in self.cost_limits}

    @property
    def cost_report(self) -> CostReport:
        return CostReport.of_episodes(self.cost_limits, self.costs)

    @property
    def within_limits(self) -> bool:
        """Whether the mean of each of `costs` is at most its limit."""
        return self.cost_report.is_within

    def means(self) -> dict[str, float]:
        """By column of `evaluations.csv`. A key's is over the episodes that have a value for it."""
        means = {"mean_return": self.mean, "mean_length": float(np.mean(self.lengths))}
        means |= {} if self.success_rate is None else {"success_rate": self.success_rate}
        for key, values in self.info.items():
            if len(known := values[~np.isnan(values)]):
                means[f"mean_{column_name(key)}"] = float(known.mean())
        return means | self.cost_report.columns()


class Evaluator:
    """A function that plays episodes, and returns what `evaluate` does.

    Every episode that is started counts, and nothing else does. Taking the first to finish among
    parallel environments would favour short ones.

    Args:
        agent: An agent or its model, whose current weights each call uses; a `Policy`; or a
            function of an observation.
        envs: From `make_env`; not those that it trains in.
        episodes: How many a call plays.
        seed: Episode i is reset with `seed + i`.
        deterministic: Take the best action; otherwise sample one.
        max_steps: Where an episode that does not end is cut off.
        cost_limits: The costs to sum, with their limits. By default, the agent's.

    Examples:
        >>> env = tfrl.make_env("CartPole-v1")
        >>> score = tfrl.Evaluator(tfrl.load("runs/a"), env, episodes=5, seed=0)().mean
    """

    def __init__(
        self,
        agent: Any,
        envs: Envs,
        *,
        episodes: int,
        seed: int,
        deterministic: bool = True,
        max_steps: int = MAX_EPISODE_STEPS,
        cost_limits: Mapping[str, float] | None = None,
    ) -> None:
        if not isinstance(episodes, int | np.integer) or episodes < 1:
            raise UsageError(f"episodes must be a whole number of at least 1, got {episodes!r}.")
        self.envs = envs
        self._limits = read_cost_limits(
            cost_limits_of(agent) if cost_limits is None else cost_limits
        )
        if self._limits and envs.in_graph:
            raise UsageError(
                "cost_limits reads each step's info. An in-graph environment has none."
            )
        self._episodes, self._seed, self._max_steps = episodes, seed, max_steps
        self._player = player_of(agent, envs.spaces, envs.num_envs, sample=not deterministic)

    def __call__(self) -> EvaluationResult:
        self._infos = InfoTable()
        self._player.begin(np.random.default_rng(self._seed))
        width = self.envs.num_envs
        if self._limits.keys() - self.envs.arrays.info.keys():
            self.envs.record_info(tuple(self._limits))
        waves = [
            self._play(self._seed + first, min(width, self._episodes - first))
            for first in range(0, self._episodes, width)
        ]
        returns, lengths, ended, *costs = map(np.concatenate, zip(*waves, strict=True))
        info = self._infos.arrays(self._episodes) | dict(zip(self._limits, costs, strict=True))
        return EvaluationResult(
            returns, lengths, info=info, truncated=~ended, cost_limits=self._limits
        )

    def _step(self, output: Mapping[str, np.ndarray], active: np.ndarray) -> None:
        self.envs.step([output[name] for name in self.envs.spaces.action_layout.names], active)

    def _play(self, seed: int, count: int) -> tuple[np.ndarray, ...]:
        envs, arrays, spaces = self.envs, self.envs.arrays, self.envs.spaces
        envs.reset(seed)
        active = np.arange(envs.num_envs) < count
        returns, lengths = np.zeros(envs.num_envs), np.zeros(envs.num_envs, np.int64)
        ended, state = np.zeros(envs.num_envs, bool), self._player.first_state(envs.num_envs)
        observation = [[part[None] for part in arrays.observation]]
        infos: dict[int, Info] = {}
        costs = {key: np.zeros(envs.num_envs) for key in self._limits}
        for _ in range(self._max_steps):
            mask = (arrays.mask | ~active[:, None])[None] if spaces.masked else None
            check_steps(spaces, observation, returns[None], mask, None)
            check_items(spaces, arrays.observation, None if mask is None else mask[0], active)
            if not active.any():
                break
            output = self._player.act(arrays.observation, arrays.mask, state)
            state = output.get("state", state)
            self._step(output, active)
            returns += np.where(active, arrays.reward, 0.0)
            lengths += active
            for key, total in costs.items():
                total += np.where(active, arrays.info[key], 0.0)
                check_info({key: total[None]}, None)
            infos.update((index, info) for index, info in envs.take_infos() if active[index])
            ended |= active & arrays.terminated
            active &= ~(arrays.terminated | arrays.truncated)
        if active.any():
            logging.getLogger("tfrl").warning(
                "Evaluation cut off episodes after %d steps. Give the environment a time limit.",
                self._max_steps,
            )
        for index in sorted(infos):
            self._infos.add(seed - self._seed + index, infos[index])
        return tuple(column[:count] for column in (returns, lengths, ended, *costs.values()))
