"""Agents that cost no compilation, batches written by hand, and looks at weights."""

import contextlib

import numpy as np
from gymnasium import spaces as gym

import tfrl
from tfrl.configs.registry import ALGORITHMS

CHOICE = tfrl.Spaces(gym.Box(-9, 9, (1,)), gym.Discrete(2))
CONTROL = tfrl.Spaces(gym.Box(-9, 9, (1,)), gym.Box(-1, 1, (1,)))


def eager_agent(algorithm, spaces=CHOICE, **settings):
    """A linear agent that runs without compiling, on raw numbers and at a constant rate."""
    plain = {"hidden": (), "run_eagerly": True, "learning_rate_schedule": "constant"}
    plain |= {"normalize_observations": False, "normalize_rewards": False}
    if getattr(ALGORITHMS[algorithm].config, "train_every", None) == 20:
        plain |= {"train_every": 1, "gradient_steps": 1}
    if "dueling" in ALGORITHMS[algorithm].config.fields():
        plain |= {"dueling": False}
    settings = plain | settings
    return ALGORITHMS[algorithm].agent_class()(spaces, **settings)


def zeroed(agent):
    for weight in agent.model.trainable_variables:
        weight.assign(np.zeros(weight.shape))
    return agent


def batch_of(reward, spaces=CHOICE, **fields):
    """Steps of a uniform policy in the state 0, with rewards `[T]` or `[T, N]`.

    `fields` may leave out every axis of size one.
    """
    reward = np.float32(reward).reshape(len(reward), -1)
    lead = reward.shape
    plain = {
        "observation": np.zeros((*lead, 1), np.float32),
        "next_observation": np.zeros((*lead, 1), np.float32),
        "action": np.zeros(lead, np.int32) if spaces.is_discrete else np.zeros((*lead, 1), "f"),
        "terminated": np.zeros(lead, bool),
        "truncated": np.zeros(lead, bool),
        "valid": np.ones(lead, bool),
        "log_prob": np.full(lead, np.log(0.5), np.float32),
    }
    for name, value in fields.items():
        plain[name] = np.asarray(value, plain[name].dtype).reshape(plain[name].shape)
    return tfrl.Batch(reward=reward, **plain)


def flat(weights):
    return np.concatenate([np.ravel(weight.numpy()) for weight in weights])


def trainable(agent):
    return flat(agent.model.trainable_variables)


@contextlib.contextmanager
def rolled_back(agent):
    """Undoes whatever the block does to the agent."""
    state = agent.state_dict()
    try:
        yield
    finally:
        agent.load_state_dict(state)
