"""`predict_probabilities`, `predict_q` and `summary`."""

import re

import keras
import numpy as np
import pytest
from gymnasium import spaces as gym

import tfrl
from tests.models.cases import BOUNDED, PLAIN, VECTOR, noisy_torso, observations, shake
from tfrl.models.actor_critic import ActorCriticNetwork
from tfrl.models.continuous import ContinuousNetwork
from tfrl.models.parametric import ParametricQNetwork
from tfrl.models.q import QNetwork

OBS = observations(VECTOR, 2)
MASK = np.array([[1, 0, 1], [0, 1, 1]], bool)


def softmax(logits, mask):
    weights = np.exp(logits) * mask
    return weights / weights.sum(-1, keepdims=True)


def test_probabilities_are_the_softmax_over_allowed_actions():
    model = shake(ActorCriticNetwork(PLAIN, hidden=()))
    logits = np.asarray(model(OBS)[0])
    got = model.predict_probabilities(OBS, action_mask=MASK)
    np.testing.assert_allclose(got, softmax(logits, MASK), rtol=1e-5)
    np.testing.assert_allclose(model.predict_probabilities(OBS[0]), softmax(logits[0], 1), 1e-5)


def test_several_choices_stand_side_by_side_and_a_mask_in_the_observation_counts():
    observation = gym.Dict({"observation": VECTOR, "action_mask": gym.MultiBinary(5)})
    spaces = tfrl.Spaces(observation, gym.MultiDiscrete([2, 3]), masked=True)
    model = shake(ActorCriticNetwork(spaces, hidden=()))
    obs = {"observation": OBS, "action_mask": np.int8([[1, 1, 0, 1, 1]] * 2)}
    logits = np.asarray(model(obs)[0])
    expected = np.hstack([softmax(logits[:, :2], 1), softmax(logits[:, 2:], [0, 1, 1])])
    np.testing.assert_allclose(model.predict_probabilities(obs), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: QNetwork(PLAIN, hidden=()),
        lambda: ParametricQNetwork(PLAIN, hidden=()),
        lambda: ActorCriticNetwork(PLAIN, hidden=(), q_critic=True),
    ],
)
def test_q_is_in_reward_units(make):
    model = shake(make())
    model.value_scale.assign(7.0)
    raw = np.asarray(keras.tree.flatten(model(OBS))[-1])
    got = model.predict_q(OBS, action_mask=MASK)
    np.testing.assert_allclose(got, np.where(MASK, 7 * raw, -np.inf), rtol=1e-5)


def test_a_q_models_probabilities_are_those_of_its_samples():
    model = shake(QNetwork(PLAIN, hidden=()))
    model.epsilon.assign(0.6)
    obs, mask = np.repeat(OBS, 20, 0), np.repeat(MASK, 20, 0)
    step, probabilities = model.step(obs, action_mask=mask), model.predict_probabilities
    taken = probabilities(obs, action_mask=mask)[np.arange(40), step.action + 1]
    np.testing.assert_allclose(taken, np.exp(step.log_prob), rtol=1e-5)
    assert set(taken.round(3).tolist()) == set(np.float32([0.3, 0.7]).tolist())


def test_continuous_q_takes_actions_as_the_environment_does():
    model = shake(ContinuousNetwork(BOUNDED, hidden=(4,)))
    model.value_scale.assign(7.0)
    expected = 7 * np.min(model.q_values(OBS, np.float32([[-1, 1], [0, 0.5]])), 0)
    np.testing.assert_allclose(model.predict_q(OBS, [[10, 20], [15, 17.5]]), expected, rtol=1e-5)
    best, _ = model.action_value(OBS[0], deterministic=True)
    assert model.predict_q(OBS[0]) == pytest.approx(model.predict_q(OBS[0], best), rel=1e-4)
    with pytest.raises(tfrl.UsageError, match="differ in their batch axes"):
        model.predict_q(OBS, [10, 20])


def test_what_a_model_cannot_predict_is_refused():
    for network in (ActorCriticNetwork, ContinuousNetwork):
        with pytest.raises(tfrl.UsageError, match="needs discrete actions.*log_prob"):
            network(BOUNDED).predict_probabilities(OBS)
    with pytest.raises(tfrl.UsageError, match="gives V, not Q"):
        ActorCriticNetwork(PLAIN).predict_q(OBS)


def test_the_summary_has_the_shape_and_size_of_every_layer(capsys):
    model = ContinuousNetwork(BOUNDED, torso=noisy_torso, hidden=(5,), critics=1)
    model.summary()
    text = capsys.readouterr().out
    rows = re.findall(r"\((Dense|BatchNormalization)\) +\(None, (\d+)\) +(\d+)", text)
    torso = [("Dense", "8", "32"), ("BatchNormalization", "8", "32")]
    critic = [("Dense", "5", "55"), ("Dense", "1", "6")]
    assert rows == [*torso, ("Dense", "2", "18"), *torso, *critic]
    assert f"Total params: {model.count_params()}" in text
    assert "call" not in vars(model.mean)


def test_candidates_take_the_same_arguments_and_masks_as_fixed_actions():
    model, candidates = ParametricQNetwork(PLAIN, hidden=()), np.eye(3)[:2]
    assert model.step(OBS[0], candidates=candidates, action_mask=[0.0, 1.0]).action == 1
    with pytest.raises(tfrl.UsageError, match="must hold booleans"):
        model.step(OBS[0], candidates=candidates, action_mask=[0, -np.inf])
    with pytest.raises(TypeError, match="greedy"):
        model.step(OBS[0], candidates=candidates, greedy=True)
