"""Exports without a critic."""

import gymnasium
import numpy as np
import pytest

import tfrl
from tests.agents.control_envs import Plant
from tests.serving import logged, policies
from tests.serving.test_c import run_c
from tfrl.server.servable import Servable
from tfrl.serving import EXPORT_FORMATS, FORMATS


def content(path):
    return b"".join(file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file())


@pytest.mark.parametrize("format", FORMATS)
def test_without_a_value_an_export_acts_alike_and_holds_no_critic(tmp_path, format):
    model = policies.build("continuous")
    path = tfrl.export(model, tmp_path, format=format, value=False)
    policy, obs = tfrl.Policy.load(path), policies.draw_inputs(model, 20)[1]["obs"]
    action, value = policy.action_value(obs, deterministic=True)
    np.testing.assert_allclose(action, model.action_value(obs, deterministic=True)[0], 1e-5)
    assert value is None and policy.step(obs[0]).value is None and not policy.has_value
    assert model.mean.bias.numpy().tobytes() in content(path)
    assert not any(head.kernel.numpy().tobytes() in content(path) for head in model.critic_heads)


def test_without_a_value_a_ranker_takes_as_many_candidates_as_it_has_slots(tmp_path):
    policy = tfrl.Policy.load(tfrl.export(logged.items(), tmp_path, format="onnx", value=False))
    cheap, dear = ({"price": price, "kind": "book"} for price in (100, 200))
    assert policy.step({"hour": 1}, candidates=[cheap, dear]).action == 1
    with pytest.raises(tfrl.UsageError, match="ranks up to 2 candidates, got 3"):
        policy.step({"hour": 1}, candidates=[cheap, cheap, dear])


@pytest.fixture(scope="module")
def privileged():
    """A policy that never sees `leak`, and whose `wear` exceeds its limit."""
    settings = {"num_envs": 1, "rollout_length": 8, "epochs": 1, "hidden": (4,), "eval_episodes": 2}
    settings |= {"critic_only": ["leak"], "cost_limits": {"wear": 1}, "run_eagerly": True}
    return tfrl.train("ppo", Plant, steps=8, progress=False, **settings).agent


@pytest.mark.parametrize("format", EXPORT_FORMATS)
def test_an_export_takes_nothing_that_only_critics_see_and_tells_of_broken_limits(
    privileged, tmp_path, caplog, format
):
    path = tfrl.export(privileged, tmp_path, format=format)
    assert "not within its cost_limits: wear" in caplog.text
    level = np.float32([[1, 8], [7, 2]])
    expected, _ = privileged.model.action_value({"level": level}, deterministic=True)
    if format == "c":
        assert "WARNING: This policy was not within" in (path / "policy.h").read_text()
        assert "leak" not in (path / "policy.h").read_text()
        np.testing.assert_allclose(run_c(path, {"observation_level": level})["action"], expected)
        return
    policy = tfrl.Policy.load(path)
    action, value = policy.action_value({"level": level}, deterministic=True)
    np.testing.assert_allclose(action, expected, 1e-6)
    assert value is None and policy.manifest["within_limits"] is False
    assert policy.ranges.names == ["level[0]", "level[1]"]
    reply = Servable(path, None).predict("serving_default", [{"observation_level": [1, 8]}])
    assert set(reply) == {"action"}


def test_a_policy_without_its_critics_keys_plays_as_its_agent_does(privileged):
    ours, theirs = (
        tfrl.evaluate(who, Plant, episodes=2)
        for who in (tfrl.Policy.from_agent(privileged), privileged)
    )
    np.testing.assert_allclose(ours.returns, theirs.returns, 1e-5)
    np.testing.assert_allclose(ours.costs["wear"], theirs.costs["wear"], 1e-5)
    with pytest.raises(tfrl.UsageError, match="critic reads leak"):
        tfrl.export(privileged, "unwritten", value=True)


def test_a_memory_holds_the_action_that_an_exploring_export_gave(tmp_path):
    spaces = tfrl.Spaces(policies.VECTOR, gymnasium.spaces.Discrete(3, start=1))
    agent = tfrl.DQN(spaces, hidden=(4,), recurrent="gru", recurrent_size=2)
    policy = tfrl.Policy.load(tfrl.export(agent, tmp_path, format="onnx", epsilon=1))
    obs = policies.draw_inputs(agent.model, 20)[1]["obs"]
    for deterministic in (False, True):
        step = policy.step(obs, deterministic=deterministic)
        np.testing.assert_array_equal(step.state[:, -3:], np.eye(3)[step.action - 1])
