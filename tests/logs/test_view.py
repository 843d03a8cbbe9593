"""A log that tfrl did not write, laid out for an environment's spaces."""

import numpy as np
import pytest
from gymnasium import spaces as gym

import tfrl
from tfrl.estimators.agent_policy import ModelPolicy
from tfrl.logs.demonstrations import learnable_steps
from tfrl.logs.native import Header, write_log
from tfrl.logs.read import arguments_like
from tfrl.logs.rows import RowEncoder
from tfrl.logs.spaces import spaces_for
from tfrl.logs.view import LogView
from tfrl.spaces.description import Spaces

ONE, TWO = gym.Box(-99, 99, (1,)), gym.Box(-99, 99, (2,))
FLIGHT = gym.Dict(speed=ONE, goal=TWO, desired_goal=TWO)
EXPECTED = {"speed": [1], "goal": [2, 3], "desired_goal": [4, 5]}


def log_of(state, action=0, **reading):
    rows = [state | {"action": action, "reward": 1.0, "terminated": True}] * 3
    return tfrl.read_log(rows, **reading)


def first(arrays):
    return {key: array[0].tolist() for key, array in arrays.items()}


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize(
    "state",
    [
        {"observation": EXPECTED},
        EXPECTED | {"speed": 1},
        {"Speed": 1, "goal_0": 2, "desiredGoal[0]": 4, "goal_1": 3, "desiredGoal[1]": 5},
        {"obs_speed": 1, "obs_goal": [2, 3], "obs_desired_goal": [4, 5]},
        {"my/speed": 1, "goal_1": 3, "goal_0": 2, "myDesiredGoalX": 4, "myDesiredGoalY": 5},
        {"observation": {"speed": 1, "goal": {"x": 2, "y": 3}, "desired_goal": {"x": 4, "y": 5}}},
        {"goal_speed": 2, "speed": 1, "goal_angle": 3, "desired_goal": [4, 5]},
        {"speed": 1, "goal": [2, 3], "aim": [4, 5]},
        {"obs_0": 4, "obs_1": 5, "obs_2": 2, "obs_3": 3, "obs_4": 1},
        {"observation": [4, 5, 2, 3, 1]},
    ],
)
def test_columns_find_their_keys_and_a_list_fills_sorted_ones(state, is_fitted):
    log, spaces = log_of(state), Spaces(FLIGHT, gym.Discrete(2))
    if is_fitted:
        spaces = spaces_for(log, parametric=False, known=spaces)
    assert first(learnable_steps(log, spaces).observation) == EXPECTED


def test_columns_that_could_fill_either_key_are_a_question():
    state, spaces = {"speed": 1, "y": 3, "x": 2, "place": [4, 5]}, Spaces(FLIGHT, gym.Discrete(2))
    with pytest.raises(tfrl.UsageError, match="keys desired_goal, goal in any order.*key.desired"):
        learnable_steps(log_of(state), spaces)
    log = log_of(state, columns="key.goal=x,y")
    assert first(learnable_steps(log, spaces).observation) == EXPECTED
    later = log_of(state, **arguments_like(log.reading))
    assert first(learnable_steps(later, spaces).observation) == EXPECTED


def test_a_policy_from_a_plain_list_reads_a_named_log_by_its_keys():
    known = Spaces(FLIGHT, gym.Discrete(2))
    spaces = spaces_for(log_of({"observation": [0] * 5}), parametric=False, known=known)
    assert first(learnable_steps(log_of(EXPECTED), spaces).observation) == EXPECTED


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        (["1", "2", "3"], {"1": [7], "2": [8], "3": [9]}),
        (["angle", "mass", "speed"], {"mass": [8], "speed": [9], "tilt": [7]}),
    ],
)
def test_a_native_logs_header_names_its_columns(recorded, expected, tmp_path):
    theirs, ours = (
        Spaces(gym.Dict(dict.fromkeys(keys, ONE)), gym.Discrete(2)) for keys in (recorded, expected)
    )
    steps = {"observation": [[7.0, 8, 9]], "action": [0], "reward": [1], "terminated": [True]}
    write_log(tmp_path / "log.csv", steps, Header(spaces=theirs.to_dict()))
    assert first(learnable_steps(tfrl.read_log(tmp_path / "log.csv"), ours).observation) == expected


def test_an_index_is_not_taken_for_a_key():
    spaces = Spaces(gym.Dict({"1": ONE, "2": ONE}), gym.Discrete(2))
    seen = first(learnable_steps(log_of({"obs_0": 7, "obs_1": 8}), spaces).observation)
    assert seen == {"1": [7], "2": [8]}


def test_an_ignored_key_is_left_out_by_its_name():
    spaces = Spaces(FLIGHT, gym.Discrete(2), encode={"goal": "ignore"})
    seen = first(learnable_steps(log_of(EXPECTED), spaces).observation)
    assert seen == {"speed": [1], "desired_goal": [4, 5]}


def test_a_request_finds_the_same_keys():
    spaces = spaces_for(log_of(EXPECTED), parametric=False, known=Spaces(FLIGHT, gym.Discrete(2)))
    assert list(first(RowEncoder(spaces)([EXPECTED])).values()) == [[4, 5], [2, 3], [1]]


@pytest.mark.parametrize("layout", ["map", "columns"])
def test_actions_find_their_keys(layout):
    unit = gym.Box(-1, 1, (1,))
    actions = [{"throttle": value, "brake": -value} for value in (0.25, 0.5, 0.75)]
    rows = [
        {"x": 0, "reward": 1, "terminated": True} | ({"action": own} if layout == "map" else own)
        for own in actions
    ]
    log = tfrl.read_log(rows, columns=None if layout == "map" else {"action": list(actions[0])})
    steps = learnable_steps(log, Spaces(ONE, gym.Dict(throttle=unit, brake=unit)))
    assert first(steps.action) == {"throttle": [0.25], "brake": [-0.25]}


@pytest.mark.parametrize(
    ("space", "wrong", "right"),
    [
        (gym.Discrete(4), 1.6, 2.0),
        (gym.Box(0, 255, (2, 2), np.uint8), [0.5] * 4, [127.5] * 4),
        (gym.Box(0, 255, (2, 2), np.uint8), [256.0] * 4, [0, 1, 1, 0]),
    ],
)
def test_values_that_whole_numbers_would_change_are_refused(space, wrong, right):
    spaces = Spaces(space, gym.Discrete(2))
    with pytest.raises(tfrl.UsageError, match="which holds whole numbers"):
        learnable_steps(log_of({"observation": wrong}), spaces)
    kept = learnable_steps(log_of({"observation": right}), spaces).observation[0]
    np.testing.assert_array_equal(np.ravel(kept), np.floor(right))


def torques(*actions, episode="episode", **reading):
    rows = [{episode: i, "x": 0, "action": [a], "reward": 1} for i, a in enumerate(actions)]
    return tfrl.read_log(rows, **reading)


def test_one_action_beyond_the_bounds_is_a_question():
    spaces = Spaces(ONE, gym.Box(10, 20, (1,)))
    assert learnable_steps(torques(12.5, 20.001), spaces).action.tolist() == [[-0.5], [1]]
    with pytest.raises(tfrl.UsageError, match="bounds in 1 of 3 rows.*action_scale=units"):
        learnable_steps(torques(12.5, 15, 21), spaces)
    steps = learnable_steps(torques(12.5, 15, 21, action_scale="units"), spaces)
    assert steps.action.tolist() == [[-0.5], [0], [1]]


def test_rllibs_actions_are_a_question_and_can_be_normalized():
    spaces, log = Spaces(ONE, gym.Box(-2, 2, (1,))), torques(0.5, -1, 0, episode="eps_id")
    with pytest.raises(tfrl.UsageError, match="RLlib's layout.*action_scale=normalized"):
        learnable_steps(log, spaces)
    for clear in (Spaces(ONE, gym.Box(-1, 1, (1,))), spaces_for(log, parametric=False)):
        assert learnable_steps(log, clear).action[1] == -1

    log = torques(0.5, -1, 1.5, episode="eps_id", action_scale="normalized")
    # Torques of 1, -2 and 2, in the policy's scale.
    assert learnable_steps(log, spaces).action.tolist() == [[0.5], [-1], [1]]
    assert LogView(log, spaces).as_logged(np.array([[1.0]])).tolist() == [[0.5]]


def test_a_slate_is_refused_unless_its_numbers_are_choices_or_amounts():
    with pytest.raises(tfrl.UsageError, match=r"such as \[101, 333, 512\]. A slate"):
        spaces_for(log_of({"x": 0}, [101, 333, 512]), parametric=False)
    with pytest.raises(tfrl.UsageError, match="A slate needs a row for each item"):
        log_of({"x": 0}, ["a", "b"])
    amounts = log_of({"x": 0}, [101, 333], action_scale="units")
    assert spaces_for(amounts, parametric=False).action.high.tolist() == [101, 333]
    steps = learnable_steps(log_of({"x": 0}, [1, 2]), Spaces(ONE, gym.MultiDiscrete([3, 3])))
    assert steps.action[0].tolist() == [1, 2]


@pytest.mark.parametrize("action", [gym.Dict(throttle=ONE, brake=ONE, gear=ONE), None])
def test_a_policys_actions_come_in_the_order_of_the_log_that_judges_it(action):
    def log_with(*keys):
        rows = [{"x": 0, "reward": 1, "terminated": True} | dict.fromkeys(keys, v) for v in (-9, 9)]
        return tfrl.read_log(rows, columns={"action": keys})

    own, later = log_with("brake", "gear", "throttle"), log_with("gear", "throttle", "brake")
    spaces = spaces_for(own, parametric=False, known=action and Spaces(ONE, action))
    model = tfrl.TD3(spaces, hidden=(4,)).model
    ours, theirs = (
        ModelPolicy(model, log)(np.ones((1, 1)), np.zeros((1, 0))) for log in (own, later)
    )
    assert len(set(ours[0])) == 3
    np.testing.assert_array_equal(theirs, ours[:, [1, 2, 0]])


@pytest.mark.parametrize("orders", [[[2, 1, 0]] * 3, [[2, 1, 0], [0, 1, 2], [1, 2, 0]]])
def test_candidates_that_never_change_keep_their_slots(orders):
    offers = np.eye(3)[orders]
    rows = [
        {"x": 0, "candidates": offer.tolist(), "action": slot, "reward": slot, "terminated": True}
        for slot, offer in enumerate(offers)
    ]
    spaces = Spaces(gym.Dict(x=ONE, candidates=gym.Box(0, 1, (3, 3))), gym.Discrete(3))
    steps = learnable_steps(tfrl.read_log(rows), spaces)
    np.testing.assert_array_equal(steps.observation["candidates"], offers)
    assert steps.action.tolist() == [0, 1, 2]


def test_given_next_columns_follow_the_states_that_they_name():
    state = {"x": 1, "v": 2, "next_v": 20, "next_x": 10}
    assert log_of(state, columns="next_state=next_*").next_observation[0].tolist() == [10, 20]


@pytest.mark.parametrize(
    "state",
    [
        {"observation": {"x": [7], "action_mask": [1, 0]}},
        {"obs": '{"x": [7], "actionMask": [true, false]}'},
        {"x": 7, "action_mask_0": 1, "action_mask_1": 0},
        {"obs.x": 7, "obs.action_mask": [1, 0]},
    ],
)
def test_a_mask_inside_the_state_applies(state):
    spaces = Spaces(gym.Dict(x=ONE, action_mask=gym.MultiBinary(2)), gym.Discrete(2))
    log = log_of(state)
    for one in (log, log_of(state, **arguments_like(log.reading))):
        steps = learnable_steps(one, spaces)
        assert first(steps.observation) == {"x": [7], "action_mask": [1, 0]}
        assert steps.action_mask[0].tolist() == [True, False]
    assert spaces_for(log, parametric=False).masked
    assert len(log_of(state, columns="action_mask=").schema.features) == 3


def test_the_next_states_mask_applies_too():
    def observed(*mask):
        return {"x": 0, "action_mask": mask}

    row = {"obs": observed(1, 1, 0), "next_obs": observed(0, 0, 1), "action": 0, "reward": 1}
    log = tfrl.read_log([row])
    steps = learnable_steps(log, spaces_for(log, parametric=False))
    assert steps.next_action_mask.tolist() == [[False, False, True]]
