"""A user's tasks for the kinds of run that format 2 brought. Stored runs name this module."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Walk(gymnasium.Env):
    """Up to three steps towards a goal, on a line of five cells."""

    cell = spaces.Box(0, 4, (1,), np.int64)
    observation_space = spaces.Dict(achieved_goal=cell, desired_goal=cell)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.at, self.goal), self.time = self.np_random.integers(5, size=(2, 1)), 0
        return {"achieved_goal": self.at, "desired_goal": self.goal}, {}

    def step(self, action):
        self.at, self.time = np.clip(self.at + 2 * action - 1, 0, 4), self.time + 1
        goals = self.at, self.goal, {}
        outcome = self.compute_reward(*goals), self.compute_terminated(*goals), self.time == 3
        return {"achieved_goal": self.at, "desired_goal": self.goal}, *outcome, {}

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(achieved_goal[0] == desired_goal[0])

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(achieved_goal[0] != desired_goal[0])


class Jobs(gymnasium.Env):
    """Run three jobs, each of which is its length, while the others wait."""

    observation_space = spaces.Sequence(spaces.Box(0, 1, (1,)), stack=True)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.jobs = self.np_random.random((3, 1), np.float32)
        return self.jobs, {}

    def step(self, action):
        cost = float(self.jobs[action, 0] * len(self.jobs))
        self.jobs = np.delete(self.jobs, action, 0)
        return self.jobs, -cost, not len(self.jobs), False, {"last_cost": cost}


class Pennies(ParallelEnv):
    """Three rounds of matching pennies, for a random stake that both players see."""

    metadata = {"name": "pennies"}
    possible_agents = ["even", "odd"]
    observations, actions = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def observation_space(self, agent):
        return self.observations

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        return self.deal(), {agent: {} for agent in self.agents}

    def deal(self):
        self.stake = self.rng.random(1, np.float32)
        return dict.fromkeys(self.possible_agents, self.stake)

    def step(self, actions):
        gain = float(self.stake[0]) * (1 if actions["even"] == actions["odd"] else -1)
        each, self.time = self.agents, self.time + 1
        self.agents = each if self.time < 3 else []
        ends = dict.fromkeys(each, not self.agents), dict.fromkeys(each, False)
        return self.deal(), {"even": gain, "odd": -gain}, *ends, {agent: {} for agent in each}


class Pump(gymnasium.Env):
    """Seven steps of a random level, with a leak for critics and a cost in `info["wear"]`."""

    observation_space = spaces.Dict(leak=spaces.Box(0, 9, (1,)), level=spaces.Box(0, 9, (2,)))
    action_space = spaces.Dict(on=spaces.Discrete(2), speed=spaces.Box(10, 20, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        self.seen = self.np_random.uniform(0, 9, 3).astype(np.float32)
        return {"leak": self.seen[:1], "level": self.seen[1:]}

    def step(self, action):
        self.time += 1
        effort = float(spaces.flatten(self.action_space, action)[1:].sum())
        reward = effort * float(self.seen[0] - self.seen[1])
        return self.observe(), reward, False, self.time == 7, {"wear": effort}


class Valves(Pump):
    action_space = spaces.MultiDiscrete([3, 2])


def float_switch(observation):
    return {"on": int(observation["level"][0] < 4), "speed": np.float32([15])}
