"""EnvPool's environments, which step in C++ threads."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.envs.infos import numbers_in, row_of
from tfrl.envs.vector import Envs, StepArrays, copy_observation
from tfrl.errors import UsageError, first_line, import_extra, suggest
from tfrl.machine import usable_cores
from tfrl.spaces.description import Spaces

# What Gymnasium's ALE/...-v5 with its preprocessing does, where EnvPool's defaults differ.
_LIKE_GYMNASIUM = {
    "repeat_action_probability": 0.25,
    "use_fire_reset": False,
    "episodic_life": False,
    "reward_clip": False,
}
_POOLS_OWN_INFO = ("env_id", "players", "elapsed_step")
_SEEDS = 2**31


class PoolEnvs(Envs):
    """Resets an ended episode at once, so that EnvPool's filler step never happens."""

    def __init__(
        self, env_id: Any, kwargs: Mapping[str, Any], num_envs: int, seed: int, encode: Any = None
    ) -> None:
        self._envpool = import_extra("envpool", "envpool")
        if not isinstance(env_id, str):
            raise UsageError("env_backend=envpool takes the id of one of EnvPool's environments.")
        self._task, known = env_id.removeprefix("ALE/"), self._envpool.list_all_envs()
        if self._task not in known:
            hint = suggest(self._task, known) or " Use env_backend=async."
            raise UsageError(f"EnvPool has no environment {env_id!r}.{hint}")
        stock = self._envpool.make_spec(self._task).config
        if stock.max_num_players > 1:
            raise UsageError(f"{env_id} has several players, and tfrl trains one.")
        if unknown := sorted(set(kwargs) - set(stock._fields)):
            hint = suggest(unknown[0], stock._fields)
            raise UsageError(f"EnvPool's {self._task} has no argument {unknown[0]!r}.{hint}")
        if ours := sorted({"num_envs", "batch_size", "seed"} & set(kwargs)):
            raise UsageError(f"env_kwargs cannot hold {ours[0]}: tfrl sets it.")
        is_atari = all(name in stock._fields for name in _LIKE_GYMNASIUM)
        self._kwargs = {**(_LIKE_GYMNASIUM if is_atari else {}), **kwargs}
        self.num_envs, self._pool = num_envs, self._make(num_envs, seed)
        config = self._pool.spec.config
        self.spaces = Spaces(
            self._pool.observation_space,
            self._pool.action_space,
            frame_stack=config.stack_num if is_atari and config.gray_scale else 1,
            encode=encode,
            precise=(),  # None of its tasks observes large values.
        )
        self.arrays = StepArrays(self.spaces, num_envs)
        self._all = np.arange(num_envs, dtype=np.int32)
        self._start(self._all)
        self.fresh_seed = seed

    def step(self, action: Sequence[np.ndarray], active: np.ndarray | None = None) -> None:
        self.fresh_seed = None
        arrays, layout = self.arrays, self.spaces.action_layout
        rows = self._all if active is None else self._all[active]
        pairs = zip(action, layout.leaves, strict=True)
        typed = layout.unflatten([part[rows].astype(leaf.space.dtype) for part, leaf in pairs])
        observation, reward, terminated, truncated, info = self._pool.step(typed, rows)
        rows = info["env_id"]
        copy_observation(self.spaces, observation, arrays.next_observation, rows)
        arrays.reward[rows] = reward
        arrays.terminated[rows], arrays.truncated[rows] = terminated, truncated
        for current, result in zip(arrays.observation, arrays.next_observation, strict=True):
            current[...] = result
        if arrays.info:
            for row, index in enumerate(rows.tolist()):
                arrays.write_info(index, row_of(info, row))
        if (done := terminated | truncated).any():
            own = {key: column for key, column in info.items() if key not in _POOLS_OWN_INFO}
            for place in sorted(np.flatnonzero(done), key=rows.__getitem__):
                self._add_info(int(rows[place]), numbers_in(row_of(own, place)))
            self._start(rows[done])

    def close(self) -> None:
        self._pool.close()

    def _reset(self, seed: int) -> None:
        # A pool takes its seed only when it is built.
        self._pool.close()
        self._pool = self._make(self.num_envs, seed)
        self._start(self._all)

    def _make(self, count: int, seed: int) -> Any:
        kwargs = {"num_threads": min(count, usable_cores()), **self._kwargs}
        try:
            pool = self._envpool.make_gymnasium(
                self._task, num_envs=count, seed=seed % (_SEEDS - count), **kwargs
            )
        except (TypeError, ValueError, AssertionError) as error:
            reason = first_line(error)
            raise UsageError(f"env_kwargs do not fit EnvPool's {self._task}: {reason}") from None
        with warnings.catch_warnings():
            # A pool builds its float32 spaces at their first use, from float64 bounds.
            warnings.filterwarnings("ignore", ".*precision lowered")
            _ = pool.observation_space, pool.action_space
        return pool

    def _start(self, rows: np.ndarray) -> None:
        observation, info = self._pool.reset(rows)
        copy_observation(self.spaces, observation, self.arrays.observation, info["env_id"])
