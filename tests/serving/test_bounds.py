"""`Policy` enforces the bounds that training saw kept, and no others."""

import gymnasium
import numpy as np
import pytest

import tfrl
from tfrl.server.servable import Servable

TINY = {"num_envs": 1, "rollout_length": 4, "hidden": (), "eval_every": 0, "run_eagerly": True}


class Room(gymnasium.Env):
    """The humidity leaves its bounds once, at the second step."""

    observation_space = gymnasium.spaces.Dict(
        temperature=gymnasium.spaces.Box(5, 50), humidity=gymnasium.spaces.Box(0, 1)
    )
    action_space = gymnasium.spaces.Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        return self.observe(), {}

    def observe(self):
        return {"temperature": np.float32([50]), "humidity": np.float32([2 * (self.steps == 2)])}

    def step(self, action):
        self.steps += 1
        return self.observe(), 0.0, False, False, {}


def test_a_run_notes_the_bounds_that_held_and_its_policy_enforces_them(tmp_path):
    tfrl.train("a2c", Room, steps=4, run_dir=tmp_path / "run", progress=False, **TINY)
    tfrl.train(env=Room, steps=8, run_dir=tmp_path / "run", resume=True, progress=False)
    export = tfrl.export(tfrl.load(tmp_path / "run", which="last"), tmp_path, format="litert")
    policy = tfrl.Policy.load(export)
    assert policy.manifest["kept_bounds"] == ["observation_temperature"]
    assert policy.action_value({"temperature": [5], "humidity": [3]})[0] in (0, 1)
    message = "observation_temperature holds -999.0, outside its bounds of 5.0 to 50.0"
    with pytest.raises(tfrl.UsageError, match=message):
        policy.action_value({"temperature": [-999], "humidity": [0]})
    instance = {"observation_temperature": [-999], "observation_humidity": [0]}
    with pytest.raises(tfrl.UsageError, match=message):
        Servable(export, None).predict("serving_default", [instance])
