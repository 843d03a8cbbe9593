"""A constrained MDP that is small enough for a linear program."""

import gymnasium
import numpy as np
from scipy.optimize import linprog

GAINS = np.array([1.0, 4.0, 0.5, 2.0])
STAGES = len(GAINS) + 1


class Hurry(gymnasium.Env):
    """Hurrying at a stage earns its gain, and costs 1 of `wear` a step later.

    Hurrying at stage 1 also costs 1 of `noise`. A Box action is the share by which it hurries, so
    a deterministic policy can do what only a random one can with Discrete actions.
    """

    observation_space = gymnasium.spaces.Box(0, 1, (STAGES + 1,))

    def __init__(self, continuous=False, reward_unit=1.0, cost_unit=1.0):
        spaces = gymnasium.spaces
        self.action_space = spaces.Box(0, 1, (1,)) if continuous else spaces.Discrete(2)
        self.reward_unit, self.cost_unit = reward_unit, cost_unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stage, self.hurried = 0, 0.0
        return self._observe(), {}

    def step(self, action):
        share, is_last = float(np.squeeze(action)), self.stage == len(GAINS)
        reward = 0.0 if is_last else GAINS[self.stage] * share * self.reward_unit
        costs = {"wear": self.hurried, "noise": share * (self.stage == 1)}
        self.stage, self.hurried = (self.stage + 1) % STAGES, share
        info = {key: cost * self.cost_unit for key, cost in costs.items()}
        return self._observe(), reward, is_last, False, info

    def _observe(self):
        return np.append(np.eye(STAGES)[self.stage], self.hurried).astype(np.float32)


def best_return(limits):
    """The optimum over how often each stage, arrival and action is visited (Altman 1999)."""
    stage, hurried, action = np.indices((STAGES, 2, 2)).reshape(3, -1)
    costs = {"wear": hurried, "noise": action * (stage == 1)}
    states = [(t, h) for t in range(STAGES) for h in (0, 1)]
    flow = [
        1.0 * ((stage == t) & (hurried == h)) - ((stage == t - 1) & (action == h))
        for t, h in states
    ]
    starts = [state == (0, 0) for state in states]
    rewards = np.append(GAINS, 0)[stage] * action
    return -linprog(
        -rewards, [costs[key] for key in limits], list(limits.values()), flow, starts
    ).fun


gymnasium.register("Hurry-v0", Hurry)
