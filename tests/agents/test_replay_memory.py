"""A memory that learns from a replay, against stepping the policy by hand."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

import tfrl
from tests.agents.control_envs import DIAL, SWITCH_AND_DIAL, Cue, Plant
from tests.agents.probes import eager_agent
from tests.agents.test_equations import shaken
from tfrl.models.history import observations_of
from tfrl.ops.control import merge_leading


class Leaky(tfrl.ContinuousModel):
    """A user's model, whose memory is one dense layer of the inputs, itself and the last action."""

    remembers_action = True

    def __init__(self, spaces):
        super().__init__(spaces)
        self.state_size = 3 + self.encoded_action_size
        self.memory = keras.layers.Dense(3, "tanh")
        self.mean, self.q = keras.layers.Dense(self.action_size), keras.layers.Dense(1)

    def call(self, observation, state=None):
        memory = self.memory(tf.concat([observation["level"], state], -1))
        return self.mean(memory), tf.concat([memory, state[:, 3:]], -1)

    def critics(self, observation, action, training, state=None):
        return [self.q(tf.concat([observation["leak"], action, state], -1))]


CASES = {
    "dqn": ("dqn", gym.MultiDiscrete([3, 2]), {"recurrent": "lstm"}),
    "sac": ("sac", SWITCH_AND_DIAL, {"recurrent": "gru", "critic_only": ["leak"]}),
    "discrete sac": ("sac", gym.Discrete(3), {"recurrent": "lstm", "previous_action": False}),
    "own model": ("td3", DIAL, {"model": Leaky}),
    "ppo": ("ppo", DIAL, {"recurrent": "gru", "previous_action": True, "critic_only": ["leak"]}),
}


def collected(case):
    """An agent with random weights, and 10 steps of two environments, across an episode's end."""
    algorithm, space, settings = CASES[case]
    envs = tfrl.make_env(functools.partial(Plant, space), num_envs=2)
    settings = settings | ({"rollout_length": 10} if algorithm == "ppo" else {"train_every": 20})
    agent = eager_agent(algorithm, envs.spaces, hidden=(4,), recurrent_size=3, **settings)
    shaken(agent, np.random.default_rng(0))
    return agent, tfrl.Trainer(agent, envs).collect()


@pytest.mark.parametrize("case", CASES)
def test_a_history_renews_the_state_that_the_actor_had(case):
    agent, batch = collected(case)
    assert not batch.state[7].any()
    assert batch.state[8].any()
    forgotten = batch.state.copy()
    forgotten[1:, :, : -agent.model.encoded_action_size] = 9
    steps = batch.replace(state=forgotten).map(tf.constant)
    _, memory = agent.model.recall(observations_of(steps))
    np.testing.assert_allclose(memory["state"], merge_leading(batch.state), atol=1e-5)


def test_the_state_ends_with_the_action_that_was_taken():
    _, batch = collected("sac")
    taken = np.concatenate([np.eye(2)[batch.action["on"]], batch.action["speed"]], -1)
    np.testing.assert_allclose(batch.state[1:7, :, -3:], taken[:6])


def test_ppo_sees_the_probabilities_and_values_of_its_actor():
    agent, batch = collected("ppo")
    now = agent.evaluate(batch.map(tf.constant))
    np.testing.assert_allclose(now.log_prob, batch.log_prob, atol=1e-4)
    for t in range(10):
        observation = {key: part[t] for key, part in batch.observation.items()}
        value = agent.model.step(observation, state=batch.state[t]).value
        np.testing.assert_allclose(now.value[t], value, atol=1e-5)


def test_each_loss_trains_its_own_memory():
    agent, _ = collected("sac")
    for optimizer, index in ((agent.actor_optimizer, 0), (agent.critic_optimizer, 1)):
        cells = {name.split("/")[2] for name in optimizer.named_weights if "cells" in name}
        assert cells == {str(index)}


@pytest.mark.parametrize(("algorithm", "space"), [("dqn", gym.Discrete(2)), ("td3", DIAL)])
def test_it_learns_to_repeat_a_cue(algorithm, space):
    env = functools.partial(Cue, space)
    settings = {"hidden": (16,), "recurrent_size": 8, "sequence_length": 2, "burn_in": 2}
    settings |= {"batch_size": 32, "learning_starts": 300, "learning_rate": 3e-3}
    settings |= {"train_every": 30, "gradient_steps": 20, "eval_every": 0, "progress": False}
    agent = tfrl.train(algorithm, env, recurrent="gru", steps=1500, **settings).agent
    assert tfrl.evaluate(agent, env, episodes=20).mean == 1


def test_what_has_no_stored_state_is_refused():
    spaces = tfrl.Spaces(Plant.observation_space, gym.Discrete(2))
    with pytest.raises(tfrl.UsageError, match="hindsight's copies lack"):
        tfrl.DQN(spaces, recurrent="gru", hindsight=True)
    with pytest.raises(tfrl.UsageError, match="IQL takes no memory"):
        tfrl.IQL(spaces, recurrent="gru")
    log = {"x": [0.0, 1.0] * 20, "action": [0, 1] * 20, "reward": [0.0, 1.0] * 20}
    with pytest.raises(tfrl.UsageError, match="which a log, prefill"):
        tfrl.train("dqn", data=tfrl.read_log(log), recurrent="gru", updates=1, progress=False)
