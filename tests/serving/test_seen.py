"""What a policy knows of the observations that it learned from."""

import gymnasium
import numpy as np
import pytest

import tfrl
from tests.multiagent.toy_games import Secret
from tfrl.server.servable import Servable
from tfrl.spaces.ranges import Ranges
from tfrl.training.seen import Seen, seen_by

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
    assert policy.manifest["ranges"]["observation_humidity"] == {"low": [0], "high": [2]}
    assert policy.unseen({"temperature": [50], "humidity": [2]}) == {}
    rooms = {"temperature": [[49], [50]], "humidity": [[1], [-0.1]]}
    assert policy.unseen(rooms) == [{"temperature": (50, 50)}, {"humidity": (0, 2)}]
    assert policy.manifest["kept_bounds"] == ["observation_temperature"]
    assert policy.action_value({"temperature": [5], "humidity": [3]})[0] in (0, 1)
    message = "observation_temperature holds -999.0, outside its bounds of 5.0 to 50.0"
    with pytest.raises(tfrl.UsageError, match=message):
        policy.action_value({"temperature": [-999], "humidity": [0]})
    instance = {"observation_temperature": [-999], "observation_humidity": [0]}
    with pytest.raises(tfrl.UsageError, match=message):
        Servable(export, None).predict("serving_default", [instance])


def test_a_run_that_starts_from_another_has_seen_its_ranges(tmp_path):
    tfrl.train("a2c", Room, steps=4, run_dir=tmp_path, progress=False, **TINY)
    late = Room()
    late.steps = 10
    agent = tfrl.train("a2c", late, steps=4, init_from=tmp_path, progress=False, **TINY).agent
    assert seen_by(agent.model).ranges.by_feature()["humidity"] == (0, 2)
    assert not seen_by(agent.model).sample()["observation_humidity"].any()


def test_a_run_without_its_file_of_ranges_still_acts_and_says_so(tmp_path, caplog):
    tfrl.train("a2c", Room, steps=4, run_dir=tmp_path, progress=False, **TINY)
    (tmp_path / "seen.zip").write_bytes(b"PK")
    policy = tfrl.Policy.from_agent(tfrl.load(tmp_path))
    assert "seen.zip is damaged" in caplog.text
    assert policy.action_value({"temperature": [0], "humidity": [0]})[0] in (0, 1)
    with pytest.raises(tfrl.UsageError, match="knows no ranges"):
        policy.unseen({"temperature": [5], "humidity": [0]})


def test_a_log_gives_ranges_by_name_in_which_missing_values_play_no_part():
    log = [
        {"age": None if i == 7 else 20 + i, "paid": 1.7e9 + i / 4, "action": i % 2, "reward": 0}
        for i in range(40)
    ]
    given = {"updates": 1, "batch_size": 2, "hidden": (), "eval_every": 0, "run_eagerly": True}
    policy = tfrl.Policy.from_agent(tfrl.train("dqn", data=log, progress=False, **given).agent)
    assert policy.unseen(log) == [{}] * 40
    assert policy.unseen({"age": 60, "paid": 1.7e9 + 10}) == {
        "age": (20, 59),
        "paid": (1.7e9, 1.7e9 + 39 / 4),
    }


def test_each_policy_of_a_team_has_its_own_sample(tmp_path):
    tfrl.train("a2c", Secret, steps=8, policies="separate", run_dir=tmp_path, **TINY)
    for agent in tfrl.load(tmp_path).agents.values():
        assert len(seen_by(agent.model).sample()["observation"]) == 8


def test_the_items_of_a_set_share_ranges_and_padding_has_none():
    jobs = gymnasium.spaces.Sequence(gymnasium.spaces.Box(-9, 9, (2,)))
    spaces = tfrl.Spaces(
        gymnasium.spaces.Dict(jobs=jobs), Room.action_space, encode={"jobs": "set:3"}
    )
    layout, ranges = spaces.observation_layout, Ranges(spaces)
    ranges.widen(layout.by_name({"jobs": [(np.array([1, 5]), np.array([2, 4]))]}))
    assert list(ranges.by_feature().values()) == [(1, 2), (4, 5)]
    offered = [(np.array([2, 5]),), (np.array([1, 4]), np.array([1, 6]))]
    assert ranges.outside(layout.by_name({"jobs": offered})).tolist() == [[0, 0], [0, 1]]


def test_the_sample_spans_training_however_its_steps_arrive():
    spaces = tfrl.Spaces(gymnasium.spaces.Box(-np.inf, np.inf, ()), Room.action_space)
    steps = np.arange(6000, dtype=np.float32).reshape(-1, 2)
    valid = steps % 1000 != 999
    unused = dict.fromkeys(("action", "reward", "next_observation", "terminated", "truncated"))
    at_once, bit_by_bit, reused = Seen(spaces), Seen(spaces), np.zeros((3, 2), np.float32)
    at_once.add(tfrl.Batch(observation=steps, valid=valid, log_prob=None, **unused))
    for start in range(0, 3000, 3):
        reused[:] = steps[start : start + 3]
        bit_by_bit.add(
            tfrl.Batch(observation=reused, valid=valid[start : start + 3], log_prob=None, **unused)
        )
        if start == 1500:
            state, bit_by_bit = bit_by_bit.state_dict(), Seen(spaces)
            bit_by_bit.load_state_dict(state)
    sample = at_once.sample()["observation"]
    np.testing.assert_array_equal(bit_by_bit.sample()["observation"], sample)
    assert bit_by_bit.ranges.by_feature() == {"observation": (0, 5998)}
    assert len(set(sample)) == 512 and not (sample % 1000 == 999).any()
    assert np.histogram(sample, 6)[0].min() > 75 and len(set(sample % 64)) > 60
