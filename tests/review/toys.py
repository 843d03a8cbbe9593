"""Tasks whose answers are known."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

UNBOUNDED = Box(-np.inf, np.inf, (1,))


class Draws(gym.Env):
    """Each observation is a new `draw(rng)`."""

    def __init__(self, draw, observation_space, action_space=UNBOUNDED, length=100):
        self.observation_space, self.action_space = observation_space, action_space
        self.draw, self.length = draw, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(self.np_random), {}

    def step(self, action):
        self.steps += 1
        return self.draw(self.np_random), 0.0, False, self.steps == self.length, {}


def vectors(draw, **options):
    size = len(draw(np.random.default_rng(0)))
    space = Box(-np.inf, np.inf, (size,), np.float64)
    return lambda: Draws(lambda rng: np.array(draw(rng), float), space, **options)


class Ramp(gym.Env):
    """The level is `start + slope * t`. The action should equal it: the reward is minus the square
    of the error, and `over` is how far the action is too high."""

    observation_space = Dict(level=Box(-1000, 1000, (1,)), mode=Discrete(2), spare=Box(0, 1, (1,)))
    action_space = Box(-1000, 1000, (1,))

    def __init__(self, slope=1.0, fee=0.0, cost="over", secret=None):
        self.slope, self.fee, self.cost = slope, fee, cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.time = float(self.np_random.integers(10)), 0
        return self.observe(), {}

    def step(self, action):
        error = float(action[0]) - (self.start + self.slope * self.time)
        self.time += 1
        reward = -(error**2) - self.fee * self.start
        return self.observe(), reward, False, self.time == 10, {self.cost: max(error, 0)}

    def observe(self):
        level = np.float32([self.start + self.slope * self.time])
        return {
            "level": level,
            "mode": self.time % 2,
            "spare": self.np_random.random(1, np.float32),
        }


def follow(observation):
    return observation["level"]


def stay(observation):
    return 0


gym.register("Ramp-v0", Ramp)
RAMP = "tests.review.toys:Ramp-v0"
