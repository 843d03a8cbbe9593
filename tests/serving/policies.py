"""Small policies whose weights are far from their initial values, and inputs for them."""

import keras
import numpy as np
from gymnasium import spaces as gym

from tfrl.models.actor_critic import ActorCriticNetwork
from tfrl.models.continuous import ContinuousNetwork
from tfrl.models.q import QNetwork
from tfrl.spaces.description import Spaces

VECTOR = gym.Box(990, 1010, (4,))
NESTED = gym.Dict(
    {
        "Goal": gym.Tuple([gym.Discrete(3, start=5), gym.Box(-1, 1, (), np.float64)]),
        "bits": gym.MultiBinary([2, 2]),
        "counts": gym.Box(0, 9, (2,), np.int16),
        "cells": gym.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 0]]),
        "grid": gym.Box(0, 1, (5, 5, 2), bool),
        "half": gym.Box(-1, 1, (2,), np.float16),
    }
)
MIXED = gym.Dict(
    {
        "force": gym.Box(10, 20, (2, 2), np.float64),
        "gear": gym.Box(0, 50, (2,), np.uint8),
        "keys": gym.Tuple([gym.MultiBinary(3), gym.MultiDiscrete([3, 2], start=[-1, 4])]),
        "mode": gym.Discrete(3, start=-1),
    }
)
WITH_MASK = gym.Dict({"action_mask": gym.MultiBinary(4), "seen": VECTOR})
FRAMES = gym.Box(0, 255, (4, 84, 84), np.uint8)

_BUILDERS = {
    "discrete": lambda: ActorCriticNetwork(
        Spaces(VECTOR, gym.Discrete(3, start=-1)), hidden=[8], layer_norm=True, dropout=0.5
    ),
    "continuous": lambda: ContinuousNetwork(
        Spaces(VECTOR, gym.Box(10, 20, (2,))), hidden=[8], stochastic=True
    ),
    "image": lambda: QNetwork(
        Spaces(FRAMES, gym.Discrete(4), frame_stack=4), hidden=[8], dueling=True, quantiles=3
    ),
    "lstm": lambda: ActorCriticNetwork(
        Spaces(VECTOR, gym.Discrete(4), masked=True), hidden=[8], recurrent="lstm", recurrent_size=4
    ),
    "gru": lambda: ActorCriticNetwork(
        Spaces(VECTOR, gym.Box(-2, 2, (1,))), hidden=[], recurrent="gru", recurrent_size=4, sde=True
    ),
    "nested": lambda: ActorCriticNetwork(Spaces(NESTED, MIXED, masked=True), hidden=[8]),
    "observed_mask": lambda: QNetwork(Spaces(WITH_MASK, gym.Discrete(4)), hidden=[8]),
}
NAMES = list(_BUILDERS)


def shaken(model):
    model.initialize()
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign_add(rng.normal(size=weight.shape) / np.prod(weight.shape[:-1]) ** 0.5)
    return model


def build(name):
    keras.utils.set_random_seed(0)
    model = shaken(_BUILDERS[name]())
    for leaf in model.spaces.observation_layout.leaves:
        if leaf.space == VECTOR:
            normalizer = model.encoder.normalizers[leaf.name]
            normalizer.set_weights([np.full(4, 1000.0), np.full(4, 30.0), np.array(100.0)])
    model.value_scale.assign(3.0)
    if name == "image":
        # Without this, one action wins on every picture.
        q = model.q_values(draw_inputs(model, 20)[0]["observation"])
        model.q_head.bias.assign_sub(np.repeat(np.mean(q, axis=0), 3))
    return model


def draw_inputs(model, batch):
    """An export's inputs as the spaces sample them, and the same as arguments of `model.step`."""
    spaces, rng = model.spaces, np.random.default_rng(1)
    layout = spaces.observation_layout
    spaces.observation.seed(1)
    rows = [layout.flatten(spaces.observation.sample()) for _ in range(batch)]
    inputs = {name: np.array([row[i] for row in rows]) for i, name in enumerate(layout.names)}
    if spaces.observation == FRAMES:
        # All pictures of plain noise look alike to a network.
        inputs["observation"] *= np.kron(
            rng.random((batch, 4, 3, 3)) < 0.2, np.ones((28, 28), bool)
        )
    arguments = {}
    if spaces.masked:
        choices = [
            rng.permuted(np.tile(np.arange(n), (batch, 1)), axis=1) for n in spaces.mask_counts
        ]
        mask = np.concatenate([order <= rng.integers(2, size=(batch, 1)) for order in choices], 1)
        inputs["action_mask"] = mask.astype(np.int8) if spaces.mask_in_observation else mask
        if not spaces.mask_in_observation:
            arguments["action_mask"] = mask
    if model.state_size:
        state = rng.uniform(-1, 1, (batch, model.state_size)).astype(np.float32)
        inputs["state"] = arguments["state"] = state
    return inputs, {"obs": layout.unflatten([inputs[name] for name in layout.names]), **arguments}
