"""Quantised LiteRT exports."""

import json

import gymnasium
import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tfrl
from tests.cli.commands import call
from tests.release.catalogue import FORMATS
from tests.serving import policies
from tests.serving.test_export import Linear
from tfrl.cli import export as command
from tfrl.models.actor_critic import ActorCriticNetwork
from tfrl.training.seen import seen_by

INT8 = {"format": "litert", "quantize": "int8", "value": False}


def show(model, inputs):
    """Has `model` see `inputs`, as in a run."""
    layout, steps = model.spaces.observation_layout, {k: x[None] for k, x in inputs.items()}
    unused = ("action", "reward", "next_observation", "terminated", "truncated", "log_prob")
    batch = tfrl.Batch(
        observation=layout.unflatten([steps[x.name].astype(x.dtype) for x in layout.leaves]),
        valid=np.ones(steps[layout.names[0]].shape[:2], bool),
        action_mask=steps.get("action_mask"),
        state=steps.get("state"),
        **dict.fromkeys(unused),
    )
    seen_by(model).add(batch)


def types_in(path):
    details = Interpreter(model_path=str(path)).get_tensor_details()
    return {np.dtype(tensor["dtype"]).name for tensor in details}


@pytest.mark.parametrize("name", ["lstm", "nested"])
def test_masks_memory_and_mixed_actions_survive_without_int64(tmp_path, name):
    model = policies.build(name)
    inputs, arguments = policies.draw_inputs(model, 100)
    show(model, inputs)
    path = tfrl.export(model, tmp_path, **INT8)
    assert "int8" in types_in(path) and "int64" not in types_in(path)
    policy, layout = tfrl.Policy.load(path), model.spaces.action_layout
    got, expected = (x.step(**arguments, deterministic=True).action for x in (policy, model))
    agrees = [
        np.abs(a - b.astype(float)) <= (0.05 * (x.space.high - x.space.low) if x.is_box else 0)
        for x, a, b in zip(layout.leaves, *map(layout.flatten, (got, expected)), strict=True)
    ]
    share = np.concatenate(agrees, axis=None).mean()
    assert share > 0.95 and policy.manifest["quantization"]["agreement"] == pytest.approx(share)


def test_a_wide_policy_shrinks_and_keeps_features_in_any_units(tmp_path):
    keras.utils.set_random_seed(0)
    space = gymnasium.spaces.Box(np.array([0, 1e5]), np.array([1e-3, 1e5 + 100]), dtype=np.float64)
    spaces = tfrl.Spaces(space, gymnasium.spaces.Discrete(4))
    model = ActorCriticNetwork(spaces, hidden=[256, 256])
    inputs, _ = policies.draw_inputs(model, 200)
    model.encoder.fit(inputs)
    show(model, {name: array[:100] for name, array in inputs.items()})
    path = tfrl.export(model, tmp_path, **INT8)
    assert spaces.precise and "int64" not in types_in(path)
    assert path.stat().st_size < 256 * 256 * 4 / 2.5
    fresh = inputs["observation"][100:]
    expected, _ = model.action_value(fresh, deterministic=True)
    assert len(set(expected)) > 2
    assert (tfrl.Policy.load(path).action_value(fresh)[0] == expected).mean() > 0.93


class Compare(gymnasium.Env):
    """Pays `prize` for naming the larger of two numbers that lie `gap` apart, and 1 in any case."""

    observation_space = gymnasium.spaces.Box(-2, 2, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, gap=1e-4, prize=1):
        self.gap, self.prize = gap, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.larger = self.np_random.integers(2)
        pair = self.np_random.uniform(-1, 1) + self.gap * (np.arange(2) == self.larger)
        return pair.astype(np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), 1.0 + self.prize * (action == self.larger), True, False, {}


class Comparer(tfrl.QModel):
    def __init__(self):
        super().__init__(tfrl.Spaces(Compare.observation_space, Compare.action_space))
        self.hidden, self.q = (
            keras.layers.Dense(2, activation, kernel_initializer="identity")
            for activation in ("tanh", None)
        )

    def call(self, observation):
        return self.q(self.hidden(observation))


def test_an_export_that_loses_return_is_refused_and_one_that_only_differs_is_not(tmp_path):
    model = Comparer()
    with pytest.raises(tfrl.UsageError, match="has none stored.*Give env"):
        tfrl.export(model, tmp_path, **INT8)
    with pytest.raises(tfrl.UsageError, match=r"return is 1\.\d+ against 2, .* falls short"):
        tfrl.export(model, tmp_path, env=Compare, **INT8)
    show(model, {"observation": np.array([Compare().reset(seed=i)[0] for i in range(50)])})
    with pytest.raises(tfrl.UsageError, match="on 50 observations. That falls short.*Give env"):
        tfrl.export(model, tmp_path, **INT8)
    assert not list(tmp_path.iterdir())
    evaluation = {"env_kwargs": {"prize": 0}, "episodes": 3}
    path = tfrl.export(model, tmp_path, env=Compare, evaluation=evaluation, **INT8)
    report = tfrl.Policy.load(path).manifest["quantization"]
    assert report["agreement"] < 0.75
    assert (report["return"], report["original_return"], report["episodes"]) == (1, 1, 3)


class Costly(Compare):
    """A wrong answer earns as much, and costs 1."""

    def step(self, action):
        return np.zeros(2, np.float32), 1.0, True, False, {"errors": float(action != self.larger)}


def test_an_export_that_breaks_a_cost_limit_is_refused(tmp_path):
    model = Comparer()
    agent = tfrl.DQN(model.spaces, model=model, cost_limits={"errors": 0.1})
    with pytest.raises(tfrl.UsageError, match=r"errors is 0\.\d+ against 0. That falls short"):
        tfrl.export(agent, tmp_path, env=Costly, **INT8)


def test_the_command_plays_an_older_run_in_its_own_environment(tmp_path, capfd):
    flags = ["--format=litert", "--quantize=int8", "--novalue", "--episodes=3", "--json"]
    status, out, err = call(command, capfd, FORMATS / "1" / "q", f"--out={tmp_path}", *flags)
    assert status == 0, err
    report = json.loads(out)["quantization"]
    policy = tfrl.Policy.load(tmp_path)
    assert report == policy.manifest["quantization"] and not policy.has_value
    assert report["episodes"] == 3 and report["return"] == report["original_return"] > 0


def test_a_policy_without_a_hidden_layer_is_refused(tmp_path):
    model = Linear()
    show(model, {"observation": np.eye(2)})
    with pytest.raises(tfrl.UsageError, match="no hidden layer to quantise"):
        tfrl.export(model, tmp_path, **INT8)
