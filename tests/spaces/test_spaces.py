"""Layouts, stored descriptions, the policy's scale and masks."""

import json
import re

import numpy as np
import pytest
from gymnasium import spaces as gym
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl.errors import UsageError
from tfrl.spaces.actions import box_scale, flatten_mask, mask_leaves_no_action, to_policy_scale
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import Layout, leaves_of
from tfrl.spaces.ranges import Ranges

BOX, CHOICE = gym.Box(-1, 1, (2,)), gym.Discrete(3, start=-1)
LEAVES = [
    BOX,
    CHOICE,
    gym.Discrete(4, dtype=np.int8),
    gym.Box(0.1, 0.3, (), np.float64),
    gym.Box(np.float32([-np.inf, 0]), np.float32([2, np.inf])),
    gym.Box(-np.inf, np.inf, (2,), np.int64),
    gym.Box(0, 255, (3, 2, 1), np.uint8),
    gym.Box(0, 1, (2, 2), bool),
    gym.Box(-2, 2, (1,), np.float16),
    gym.MultiBinary(3),
    gym.MultiBinary([2, 1]),
    gym.MultiDiscrete([[2, 3]], start=[[-4, 1]]),
]
KEYS = st.sampled_from(["a", "A", "a_0", "a b", "0", "é"])
nested_spaces = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(gym.Tuple)
        | st.dictionaries(KEYS, inner, min_size=1, max_size=3).map(lambda d: gym.Dict([*d.items()]))
    ),
    max_leaves=8,
)


@given(nested_spaces)
@settings(max_examples=100)
def test_flattening_loses_nothing_and_names_are_distinct(space):
    space.seed(0)
    layout, value = Layout(space, "observation"), space.sample()
    parts = layout.flatten(value)
    np.testing.assert_equal(layout.unflatten(parts), value)
    np.testing.assert_equal(leaves_of(value), parts)
    assert [np.shape(part) for part in parts] == [leaf.shape for leaf in layout.leaves]
    assert len(set(layout.names)) == len(parts)
    assert all(re.fullmatch("[a-z0-9_]+", name) for name in layout.names)


@pytest.mark.parametrize("leaf", LEAVES, ids=str)
def test_spaces_survive_strict_json(leaf):
    spaces = Spaces(
        gym.Dict(z=leaf, a=gym.Tuple([leaf, BOX])), gym.Tuple([leaf, CHOICE]), masked=True
    )
    loaded = Spaces.from_dict(json.loads(json.dumps(spaces.to_dict(), allow_nan=False)))
    assert (loaded.observation, loaded.action) == (spaces.observation, spaces.action)
    assert loaded.action[0].dtype == leaf.dtype
    assert loaded.masked


def test_only_observed_bytes_on_a_grid_are_images():
    grid, ram = gym.Box(0, 255, (2, 2), np.uint8), gym.Box(0, 255, (128,), np.uint8)
    spaces = Spaces(gym.Tuple([grid, ram, gym.Box(0, 1, (2, 2)), CHOICE]), grid)
    dtypes = [leaf.dtype for leaf in spaces.observation_layout.leaves + spaces.action_layout.leaves]
    assert dtypes == [np.uint8, np.float32, np.float32, np.int32, np.float32]


@pytest.mark.parametrize(
    ("space", "values", "outside"),
    [
        (CHOICE, [-2, -1, 1, 2, 0.5, np.nan, np.inf], [1, 0, 0, 1, 1, 1, 1]),
        (BOX, [5, np.nan, -np.inf, 1e39], [0, 1, 1, 1]),
        (gym.Box(0, 255, (1, 4), np.uint8), [255, 256, -1, 0.5], [0, 1, 1, 1]),
        (gym.MultiDiscrete([2, 3], start=[0, 5]), [[1, 7], [2, 4]], [[0, 0], [1, 1]]),
    ],
)
def test_values_that_no_network_may_see(space, values, outside):
    (leaf,) = Layout(space, "observation").leaves
    np.testing.assert_array_equal(leaf.outside(np.array(values)), outside)


def test_policy_scale_spans_minus_one_to_one_and_counts_from_zero():
    box = gym.Box(np.float32([10, 0, -np.inf, 3]), np.float32([20, np.inf, np.inf, 3]))
    spaces = Spaces(BOX, gym.Dict(box=box, choice=CHOICE))
    actions = {"choice": [-1, 1], "box": [[10, 0, -7, 3], [17.5, 4, 7, 3]]}
    expected = {"box": [[-1, 0, -7, 0], [0.5, 4, 7, 0]], "choice": [0, 2]}
    np.testing.assert_equal(to_policy_scale(spaces, actions), expected)


def test_float32_bounds_lie_within_float64_ones_and_the_largest_float_is_no_bound():
    largest = np.finfo(np.float32).max
    space = gym.Box(
        np.array([-0.1, 0.7, -largest]), np.array([0.1, 0.8, largest]), dtype=np.float64
    )
    scale = box_scale(Layout(space, "action").leaves[0])
    assert space.contains(scale.low)
    assert space.contains(scale.high)
    assert scale.bounded.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("mask", "batch"),
    [
        (np.int8([1, 0, 0, 1, 1]), ()),
        ([True, False, False, True, True], ()),
        ((np.int8([1, 0]), np.int8([0, 1, 1])), ()),
        ({"b": [0, 1, 1], "a": [1, 0]}, ()),
        ((np.int8([[1, 0]] * 2), np.int8([[0, 1, 1]] * 2)), (2,)),
        ([([1, 0], [0, 1, 1])] * 2, (2,)),
        (np.array([([1, 0], [0, 1, 1])] * 2, object), (2,)),
    ],
)
def test_masks_in_every_form_flatten_alike(mask, batch):
    expected = np.broadcast_to([True, False, False, True, True], (*batch, 5))
    np.testing.assert_array_equal(flatten_mask(mask, 5, batch), expected, strict=True)


def test_each_choice_needs_an_allowed_value():
    spaces = Spaces(BOX, gym.Tuple([gym.MultiBinary(1), BOX, CHOICE]))
    masks = np.array([[1, 0, 0, 0, 1], [0, 0, 1, 1, 1], [1, 1, 0, 0, 0]], bool)
    assert mask_leaves_no_action(spaces, masks).tolist() == [False, True, True]


def test_a_mask_key_implies_masking_only_for_discrete_actions():
    observation = gym.Dict(action_mask=gym.MultiBinary(3), x=BOX)
    assert Spaces(observation, CHOICE).masked
    assert not Spaces(observation, BOX, masked=True).masked
    assert Spaces(observation, CHOICE).observation_layout.names == ["action_mask", "observation_x"]


def same(first, second):
    Spaces(*first).require_same(Spaces(*second), "the run", "the environment")


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Spaces(gym.Dict(a=gym.Text(4)), CHOICE), r"observation .* Text .*wrappers\."),
        (lambda: Spaces(gym.Sequence(BOX), CHOICE), "Sequence .*TransformObservation"),
        (lambda: Spaces(BOX, gym.Graph(BOX, None)), "action .* Graph .*TransformAction"),
        (lambda: Spaces(gym.Dict(), CHOICE), "is empty"),
        (lambda: Spaces(gym.Box(0, 1, (0,)), CHOICE), "no elements"),
        (lambda: Spaces(gym.Discrete(2**30), CHOICE), "MultiDiscrete"),
        (lambda: Spaces(gym.Dict(action_mask=BOX), CHOICE), "has 2 entries.*needs 3"),
        (lambda: Spaces(LEAVES[6], CHOICE, frame_stack=2), r"2 frames.*\(3, 2, 1\)"),
        (lambda: Spaces(BOX, CHOICE, frame_stack=0), "at least 1"),
        (lambda: flatten_mask(np.ones(4), 3), r"shape \(3,\), got \(4,\)"),
        (lambda: flatten_mask(None, 3), r"shape \(3,\)"),
        (lambda: flatten_mask(["1", "0", "0"], 3), "booleans"),
        (lambda: flatten_mask([0, -np.inf, 0], 3), "booleans"),
        (lambda: same((BOX, CHOICE), (BOX, gym.Discrete(3))), "action space of the run"),
        (lambda: same((BOX, CHOICE), (gym.Box(0, 1, (3,)), CHOICE)), r"\(2,\).*\(3,\)"),
        (lambda: same((gym.MultiBinary(1), BOX), (gym.MultiDiscrete([2]), BOX)), "MultiBinary"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(UsageError, match=message):
        attempt()


def test_the_action_mask_has_no_range_in_spaces_that_were_derived():
    observation = gym.Dict(action_mask=gym.Box(0, 1, (3,)), hidden=BOX, speed=gym.Box(0, 1))
    spaces = Spaces(observation, CHOICE)
    acting = spaces.with_critic_only(["hidden"]).for_acting()
    for derived in (spaces.encoded({"hidden": "ignore"}), acting):
        layout, ranges = derived.observation_layout, Ranges(derived)
        ranges.widen(dict(zip(layout.names, layout.zeros(1), strict=True)))
        assert ranges.names == ["speed"]
