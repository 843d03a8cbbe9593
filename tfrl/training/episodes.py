"""The record of finished episodes."""

import itertools
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.envs.infos import Info, InfoTable

Episode = tuple[int, float, int, float]


class Episodes:
    """Each finished training episode's return and length, and the step and time of its end."""

    def __init__(self) -> None:
        self._columns: list[array[Any]] = [array(code) for code in "qdqd"]
        self._infos = InfoTable()

    @property
    def steps(self) -> np.ndarray:
        return np.array(self._columns[0])

    @property
    def returns(self) -> np.ndarray:
        return np.array(self._columns[1])

    @property
    def lengths(self) -> np.ndarray:
        return np.array(self._columns[2])

    @property
    def seconds(self) -> np.ndarray:
        return np.array(self._columns[3])

    @property
    def info(self) -> dict[str, np.ndarray]:
        """An array for each number in the episodes' last `info`, with NaN where one lacks it."""
        return self._infos.arrays(len(self))

    def __len__(self) -> int:
        return len(self._columns[0])

    def append(self, episode: Episode, info: Info | None = None) -> None:
        if info:
            self._infos.add(len(self), info)
        for column, value in zip(self._columns, episode, strict=True):
            column.append(value)

    def columns(self, first: int = 0) -> dict[str, list[Any]]:
        """Episode number `first` and all later ones, as in `episodes.csv`; `None` is no value."""
        steps, returns, lengths, seconds = (column[first:] for column in self._columns)
        own = {"step": steps.tolist(), "return": returns.tolist(), "length": lengths.tolist()}
        own["seconds"] = np.round(seconds, 3).tolist()
        return own | self._infos.columns(first, len(self))

    def rows(self, first: int = 0) -> list[dict[str, float]]:
        """The same by rows, without the cells that have no value."""
        columns = self.columns(first)
        return [
            {name: cell for name, cell in zip(columns, row, strict=True) if cell is not None}
            for row in zip(*columns.values(), strict=True)
        ]

    def recent_return(self, count: int = 100) -> float | None:
        """The mean return of the last `count` episodes, or `None` before the first."""
        recent = self._columns[1][-count:]
        return sum(recent) / len(recent) if recent else None

    def state_dict(self) -> dict[str, Any]:
        # As pairs, because a user's key may be any text.
        info = [list(pair) for pair in self.info.items()]
        return {"columns": [np.array(column) for column in self._columns], "info": info}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pairs = zip("qdqd", state["columns"], strict=True)
        self._columns = [array(code, values.tolist()) for code, values in pairs]
        self._infos = InfoTable(dict(state.get("info", ())))


class EpisodeCounter:
    """Finds the episodes that end in each rollout of N environments."""

    def __init__(self, num_envs: int, costs: Sequence[str] = ()) -> None:
        self.returns = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, np.int64)
        self._costs = {key: EpisodeCounter(num_envs) for key in costs}

    def carried_costs(self) -> dict[str, np.ndarray]:
        """The open episodes' sums `[N]`, for a checkpoint."""
        return {f"episode_costs/{key}": own.returns for key, own in self._costs.items()}

    def with_costs(
        self,
        finished: list[Any],
        info: Mapping[str, np.ndarray],
        done: np.ndarray,
        valid: np.ndarray,
    ) -> list[Any]:
        """What `count` gave, with each cost's sum in place of its value in the last `info`."""
        for key, own in self._costs.items():
            sums = own.count(np.where(valid, info[key], 0.0).astype(float), done, valid)
            finished = [
                (*episode[:3], dict(*episode[3:]) | {key: total})
                for episode, (_, total, _) in zip(finished, sums, strict=True)
            ]
        return finished

    def count(
        self, reward: np.ndarray, done: np.ndarray, valid: np.ndarray
    ) -> list[tuple[int, float, int]]:
        """From `[T, N]` arrays: each episode's last step within the rollout, return and length.

        Steps that are not `valid` have no reward.
        """
        if not done.any():
            self.returns += np.add.reduce(reward)
            self.lengths += np.add.reduce(valid)
            return []
        # Plain Python: NumPy's cost for each call outweighs it on the short rollouts that matter.
        width, finished = len(self.returns), []
        columns = zip(reward.T.tolist(), done.T.tolist(), valid.T.tolist(), strict=True)
        for env, (rewards, dones, valids) in enumerate(columns):
            total, length, start = float(self.returns[env]), int(self.lengths[env]), 0
            for t in itertools.compress(itertools.count(), dones):
                total += sum(rewards[start : t + 1])
                length += sum(valids[start : t + 1])
                finished.append((t * width + env + 1, total, length))
                total, length, start = 0.0, 0, t + 1
            self.returns[env] = total + sum(rewards[start:])
            self.lengths[env] = length + sum(valids[start:])
        return sorted(finished)
