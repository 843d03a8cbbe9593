"""Systems that call `Online`, and what they really did."""

import gymnasium
import numpy as np
from gymnasium import spaces as gym

import tfrl

TORQUE = gym.Box(10, 12, (2,))
CHOICE = gym.Discrete(3, start=-1)
ROLLOUTS = {"num_envs": 2, "rollout_length": 16, "epochs": 1, "minibatch_size": 16}
BURSTS = {"train_every": 8, "gradient_steps": 1, "batch_size": 8, "learning_starts": 0}
SMALL = {"hidden": (8,), "seed": 0}
# For a run of a few updates, which take less time than compiling one.
EAGER = SMALL | {"run_eagerly": True}


class Counter(gymnasium.Env):
    """Shows its own number, its episode, its step and a draw, so no two observations are alike."""

    observation_space = gym.Box(-np.inf, np.inf, (4,))

    def __init__(self, number, action_space, limit=12):
        self.number, self.action_space, self.limit, self.episode = number, action_space, limit, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.time = self.episode + 1, 0
        return self.observe(), {}

    def observe(self):
        shown = [self.number / 4, self.episode / 16, self.time / 8, self.np_random.normal()]
        return np.array(shown, np.float32)

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        reward = float(np.float32(self.np_random.normal() + np.sum(action)))
        terminated = bool(self.np_random.random() < 0.08)
        truncated = not terminated and self.time >= self.limit
        return self.observe(), reward, terminated, truncated, {"heat": float(self.time)}


class Plant:
    """Steps environments in a random order, and tells each outcome up to `delay` steps late.

    Attributes:
        truth: Each decision's transition by its id.
    """

    def __init__(self, action_space, count=5, delay=20, **options):
        self.envs = [Counter(number, action_space, **options) for number in range(count)]
        self.observations = [env.reset(seed=env.number)[0] for env in self.envs]
        self.spaces = Counter.observation_space, action_space
        self.rng, self.delay = np.random.default_rng(0), delay
        self.truth, self.reports, self.time = {}, [], 0

    def run(self, learner, steps):
        for _ in range(steps):
            env = self.envs[self.rng.integers(len(self.envs))]
            before = self.observations[env.number]
            decision = learner.ask(before, episode_id=f"{env.number}/{env.episode}")
            after, reward, terminated, truncated, info = env.step(decision.action)
            self.truth[decision.id] = before, decision, reward, after, terminated, truncated
            outcome = {"terminated": terminated, "truncated": truncated, "info": info}
            if terminated or truncated:
                outcome["next_observation"], after = after, env.reset()[0]
            self.observations[env.number], self.time = after, self.time + 1
            for _ in range(1 + (self.rng.random() < 0.1)):  # Some come twice.
                due = self.time + self.rng.uniform(0, self.delay)
                self.reports.append((due, decision.id, reward, outcome))
            self.tell(learner, self.time)

    def tell(self, learner, until=np.inf):
        self.reports.sort(key=lambda report: report[0])
        while self.reports and self.reports[0][0] <= until:
            _, decision, reward, outcome = self.reports.pop(0)
            learner.tell(decision, reward, **outcome)


class Batches(tfrl.Callback):
    """Keeps each batch with its decisions' ids, column by column, and its update's metrics."""

    def __init__(self):
        self.batches, self.ids, self.metrics = [], [], []

    def on_update(self, trainer, metrics):
        self.batches.append(trainer.batch)
        self.ids.append(trainer.collector.ids)
        self.metrics.append(metrics)

    def steps(self):
        """Each learned step's id, and that step as a `Batch` without leading axes."""
        for batch, ids in zip(self.batches, self.ids, strict=True):
            places = np.argwhere(batch.valid.T)
            for decision, (column, row) in zip(ids, places, strict=True):
                yield decision, batch.map(lambda part, at=(row, column): part[at])


def stored(agent):
    """The filled rows of the agent's replay, by name."""
    return agent.replay.state_dict()
