"""Small tasks that need a memory, a mixed action or a privileged critic."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

DIAL = spaces.Box(10.0, 20.0, (1,))
SWITCH_AND_DIAL = spaces.Dict({"on": spaces.Discrete(2), "speed": DIAL})
LEVELS = spaces.MultiDiscrete([3, 2], start=[-1, 0])
EVERY_KIND = spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-2.0, 2.0, (2,)), LEVELS, DIAL])


class Plant(gym.Env):
    """Seven steps of a random `level`, with a `leak` for critics and a cost in `info["wear"]`."""

    observation_space = spaces.Dict(
        {"leak": spaces.Box(0, 9, (1,)), "level": spaces.Box(0, 9, (2,))}
    )

    def __init__(self, action_space=DIAL):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        effort = float(spaces.flatten(self.action_space, action)[-1])
        return self._observe(), effort * self.leak, False, self.time == 7, {"wear": effort}

    def _observe(self):
        values = self.np_random.uniform(0, 9, 3).astype(np.float32)
        self.leak = float(values[0])
        return {"leak": values[:1], "level": values[1:]}


class Cue(gym.Env):
    """The first of three observations shows a sign, and the last action is paid for matching it."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.sign = 0, self.np_random.choice([-1, 1])
        return np.float32([self.sign, 0]), {}

    def step(self, action):
        self.time += 1
        is_high = np.ravel(action)[0] > (15 if self.action_space is DIAL else 0)
        reward = float(self.time == 3 and is_high == (self.sign > 0))
        return np.float32([0, self.time / 3]), reward, self.time == 3, False, {}
