"""What only critics see never reaches an action."""

import keras
import numpy as np
import pytest
from gymnasium import spaces as gym

import tfrl
from tests.agents.control_envs import DIAL, SWITCH_AND_DIAL, Plant
from tests.agents.probes import eager_agent
from tests.agents.test_equations import shaken

CHOICE = gym.Discrete(3)


def mixing_torso():
    """One that reads every key, as a user's would."""
    inputs = {
        key: keras.Input(space.shape, name=key) for key, space in Plant.observation_space.items()
    }
    return keras.Model(inputs, keras.layers.Dense(4)(keras.layers.concatenate([*inputs.values()])))


class Shared(tfrl.ActorCriticModel):
    def __init__(self, spaces):
        super().__init__(spaces)
        self.torso = mixing_torso()
        self.logits, self.value = keras.layers.Dense(self.logits_size), keras.layers.Dense(1)

    def call(self, observation):
        features = self.torso(observation)
        return self.logits(features), self.value(features)


def spaces_for(action):
    return tfrl.Spaces(Plant.observation_space, action)


@pytest.mark.parametrize(
    ("algorithm", "action", "settings"),
    [
        ("ppo", DIAL, {"recurrent": "lstm"}),
        ("a2c", DIAL, {"model": Shared}),
        ("trpo", DIAL, {"torso": mixing_torso}),
        ("acer", CHOICE, {"shared_torso": True}),
        ("sac", CHOICE, {"recurrent": "gru"}),
        ("crossq", SWITCH_AND_DIAL, {}),
        ("td3", DIAL, {"recurrent": "gru", "torso": mixing_torso}),
    ],
)
def test_the_key_moves_the_value_and_nothing_else(algorithm, action, settings):
    rng = np.random.default_rng(0)
    agent = eager_agent(algorithm, spaces_for(action), critic_only=["leak"], **settings)
    model, level = shaken(agent, rng).model, rng.normal(size=(5, 2))
    state = rng.normal(size=(5, model.state_size)) if model.state_size else None
    low, high, without = (
        model.step({"level": level, **leak}, state=state, deterministic=True)
        for leak in ({"leak": np.zeros((5, 1))}, {"leak": np.full((5, 1), 3.0)}, {})
    )
    np.testing.assert_equal(high._replace(value=None), without)
    np.testing.assert_equal(low._replace(value=None), without)
    assert (low.value != high.value).all()


def test_q_needs_the_key():
    model = eager_agent("sac", spaces_for(CHOICE), critic_only=["leak"]).model
    assert model.predict_probabilities({"level": [1, 2]}).sum() == pytest.approx(1)
    with pytest.raises(tfrl.UsageError, match="no entry .'leak'."):
        model.predict_q({"level": [1, 2]})


def test_a_nested_key_is_hidden_and_stored():
    box = gym.Box(0, 1, (2,))
    observation = gym.Dict(plant=gym.Dict(wall=box, air=box), id=gym.Discrete(9))
    spaces = tfrl.Spaces(observation, DIAL, encode={"id": "embed"})
    spaces = tfrl.Spaces.from_dict(spaces.with_critic_only(["plant.wall", "id"]).to_dict())
    assert spaces.for_acting().observation_layout.names == ["observation_plant_air"]
    assert tfrl.PPO(spaces).model.action_value({"plant": {"air": [0, 1]}})[1] is None


@pytest.mark.parametrize(
    ("algorithm", "keys", "cause"),
    [
        ("dqn", ["leak"], "a Q-model acts by its values"),
        ("pqn", ["leak"], "a Q-model acts by its values"),
        ("ppo", ["leek"], "'leek', which the observation lacks. Did you mean 'leak'"),
        ("ppo", ["leak", "level"], "the whole observation"),
    ],
)
def test_what_cannot_be_hidden_is_refused(algorithm, keys, cause):
    with pytest.raises(tfrl.UsageError, match=cause):
        eager_agent(algorithm, spaces_for(CHOICE), critic_only=keys)


def test_a_model_that_was_built_to_see_the_key_is_refused():
    spaces = spaces_for(DIAL)
    with pytest.raises(tfrl.UsageError, match="with_critic_only"):
        tfrl.PPO(spaces, model=Shared(spaces), critic_only=["leak"])


def test_a_run_stores_the_keys_that_its_model_came_with(tmp_path):
    model = Shared(tfrl.make_env(Plant).spaces.with_critic_only(["leak"]))
    settings = {"steps": 4, "num_envs": 1, "rollout_length": 4, "run_eagerly": True}
    tfrl.train("a2c", Plant, model=model, run_dir=tmp_path, progress=False, **settings)
    assert tfrl.load(tmp_path, model=Shared).model.spaces.critic_only == ("leak",)
