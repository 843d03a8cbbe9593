"""Environments whose every step can be predicted. No TensorFlow, so that workers can load them."""

import os
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.toy_envs import Walk


class Counter(gymnasium.Env):
    """Shows its step count, and pays it. Odd episodes terminate at `limit`, even ones truncate."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, limit=3):
        self.limit, self.episode = limit, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.episode = 0, 1 if seed is not None else self.episode + 1
        return self.observe(), self.info()

    def step(self, action):
        self.count += 1
        self.action = action
        is_over, is_odd = self.count >= self.limit, self.episode % 2 == 1
        flags = is_over and is_odd, is_over and not is_odd
        return self.observe(), float(self.count), *flags, self.info()

    def observe(self):
        return np.array([self.count], np.float32)

    def info(self):
        return {}


def counted(steps, limit=3):
    """A `Counter`'s first (observation, reward, next observation, terminated, truncated)."""
    rows = []
    for step in range(steps):
        episode, count = divmod(step, limit)
        is_over = count + 1 == limit
        rows.append(
            (
                count,
                count + 1,
                count + 1,
                is_over and episode % 2 == 0,
                is_over and episode % 2 == 1,
            )
        )
    return rows


class OneBuffer(Counter):
    """Hands over the same array at every step and reset."""

    def __init__(self, limit=3):
        super().__init__(limit)
        self.buffer = np.zeros(1, np.float32)

    def observe(self):
        self.buffer[:] = self.count
        return self.buffer


class Faulty(Counter):
    """Its second step puts `value` in the place `name`."""

    def __init__(self, name, value, space=None):
        super().__init__()
        self.name, self.value = name, value
        self.observation_space = space or self.observation_space

    def observe(self):
        space = self.observation_space
        return np.zeros(space.shape, space.dtype)

    def step(self, action):
        names = ("observation", "reward", "terminated", "truncated", "info")
        outcome = dict(zip(names, super().step(action), strict=True))
        if self.count == 2:
            outcome[self.name] = self.value
        return tuple(outcome.values())


class Masked(Counter):
    """Allows only the action `count % 3`, and says so through `source`."""

    def __init__(self, source, limit=4):
        super().__init__(limit)
        self.source = source
        if source == "observation":
            parts = {"count": self.observation_space, "action_mask": spaces.MultiBinary(3)}
            self.observation_space = spaces.Dict(parts)
        if source == "method":
            self.action_masks = self.mask

    def mask(self):
        return (np.arange(3) == self.count % 3).astype(np.int8)

    def observe(self):
        count = super().observe()
        return (
            {"count": count, "action_mask": self.mask()} if self.source == "observation" else count
        )

    def info(self):
        return {"action_mask": self.mask()} if self.source == "info" else {}


class SeededLength(Counter):
    """An episode that was reset with a seed lasts `1 + seed % 7` steps; any other lasts one."""

    def reset(self, *, seed=None, options=None):
        self.limit = 1 if seed is None else 1 + seed % 7
        return super().reset(seed=seed)


class Doomed(Counter):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def step(self, action):
        if self.how == "exit":
            os._exit(7)
        if self.how == "hang":
            time.sleep(600)
        raise KeyError("the sensor broke")


class Talkative(Counter):
    """Prints, and shows whether its process has loaded TensorFlow."""

    def observe(self):
        print("chatter", flush=True)
        return np.array(["tensorflow" in sys.modules], np.float32)


class Rebuilt(Counter, gymnasium.utils.EzPickle):
    """Pickles without complaint, and comes back at the start of an episode."""

    def __init__(self, limit):
        Counter.__init__(self, limit)
        gymnasium.utils.EzPickle.__init__(self, limit)
        self.count = 0

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or truncated, False, info


class GlobalNoise(Counter):
    def observe(self):
        return np.random.random(1).astype(np.float32)


class Levels(Counter):
    """Pays its level. Only the `info` of its first episode has the key `first`."""

    def __init__(self):
        super().__init__(limit=2)
        self.level = 1

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.level), *rest

    def info(self):
        info = {"is_success": self.level > 3, "cost": {"total": np.int64(self.level * self.count)}}
        return (
            info
            | {"note": "text", "path": np.ones(3)}
            | ({"first": 1} if self.episode == 1 else {})
        )

    def promote(self, by):
        self.level += by
        return self.level


def play(envs, steps):
    """Each environment's real transitions, as `counted` gives them."""
    arrays, rows = envs.arrays, [[] for _ in range(envs.num_envs)]
    for _ in range(steps):
        before = arrays.observation[-1][:, 0].copy()
        envs.step([np.zeros(envs.num_envs, np.int32)])
        after = arrays.next_observation[-1][:, 0]
        columns = before, arrays.reward, after, arrays.terminated, arrays.truncated
        for index in np.flatnonzero(arrays.valid):
            rows[index].append(tuple(column[index].item() for column in columns))
    return rows


def vector(makers, mode, **options):
    mode = gymnasium.vector.AutoresetMode[mode]
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode, **options)


MODES = ["NEXT_STEP", "SAME_STEP", "DISABLED"]


class Graded(Counter):
    """Two steps that pay `level`. Its last `info` is `grades`, which a callback may set."""

    def __init__(self):
        super().__init__(limit=2)
        self.level, self.grades = 1, {}

    def reset(self, **options):
        self.first_level = self.level
        return super().reset(**options)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.first_level), *rest

    def info(self):
        return self.grades if self.count == 2 else {"unfinished": 1}


class Maze(Walk):
    """Whenever `compute_terminated` sees a goal reached, it draws another, as AntMaze-v3 does."""

    def reset(self, **options):
        self.draws = np.zeros(1)
        return super().reset(**options)

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        self.compute_terminated(observation["achieved_goal"], [self.goal], info)
        reward = self.compute_reward(observation["achieved_goal"], [self.goal], info)
        return observation, reward, False, truncated, info

    def compute_terminated(self, achieved, desired, info):
        if achieved[0] == desired[0]:
            self.draws += 1
            self.goal = self.np_random.choice([-2, -1, 1, 2]) + (self.draws[0] > 2)
        return False
