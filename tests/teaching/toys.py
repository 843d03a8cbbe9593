"""Environments, rules and a spy for the tests of teachers."""

import gymnasium
import numpy as np
from gymnasium import spaces as gym

import tfrl

QUIET = {"progress": False, "eval_every": 0, "hidden": (8,)}


def last_allowed(observation, mask):
    """For `Awkward`, whose choices start at -1."""
    return np.flatnonzero(mask)[-1] - 1


def follow(observation):
    """For a continuous `Awkward`."""
    return 15 + 4 * (observation[:2] - 1000)


class Tank(gymnasium.Env):
    """A switch and a dial. `leak` is a second reading of `level`, for whoever may see it."""

    observation_space = gym.Dict({"level": gym.Box(-1, 1, (1,)), "leak": gym.Box(-2, 2, (1,))})
    action_space = gym.Dict({"on": gym.Discrete(2), "speed": gym.Box(0, 10, (1,))})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        self.t += 1
        cost = float(action["on"] * action["speed"][0])
        return self._observe(), -cost, False, self.t == 5, {"wear": cost}

    def _observe(self):
        level = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return {"level": level, "leak": 2 * level}


def by_leak(observation):
    return {"on": int(observation["leak"][0] > 0), "speed": 5 + 2 * observation["leak"]}


class Counting:
    """A rule with a memory: its speed is the number of the episode's step."""

    def reset(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        return {"on": self.calls % 2, "speed": [self.calls]}


class Spy(tfrl.Callback):
    """Keeps each batch and its metrics, and the model's weights before and after each update."""

    def on_train_begin(self, trainer):
        self.batches, self.metrics, self.weights = [], [], [trainer.agent.policy_state()]

    def on_update(self, trainer, metrics):
        self.batches.append(trainer.batch)
        self.metrics.append(dict(metrics))
        self.weights.append(trainer.agent.policy_state())
