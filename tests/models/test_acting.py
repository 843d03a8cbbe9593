"""`action_value` and `step`, for every kind of space and model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

from tests.models.cases import BOUNDED, CHOICE, PLAIN, VECTOR, Handwritten, observations, shake
from tfrl.errors import UsageError
from tfrl.models.actor_critic import ActorCriticModel, ActorCriticNetwork
from tfrl.models.continuous import ContinuousNetwork
from tfrl.models.q import QModel, QNetwork
from tfrl.spaces.actions import to_policy_scale
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import leaves_of, map_structure

pytestmark = pytest.mark.filterwarnings("error:.*unbuilt state")


def row(structure, index):
    return map_structure(lambda part: part[index], structure)


def test_sampled_actions_belong_to_the_space(model):
    model.seed(0)
    step = model.step(observations(model.spaces.observation, 30))
    assert step.value.shape == step.log_prob.shape == (30,)
    assert np.isfinite([step.value, step.log_prob]).all()
    layout = model.spaces.action_layout
    for leaf, part in zip(layout.leaves, layout.flatten(step.action), strict=True):
        assert (part.shape, part.dtype) == ((30, *leaf.shape), leaf.space.dtype)
        assert all(leaf.space.contains(np.asarray(action)) for action in part)


def test_a_single_observation_gives_a_row_of_the_batch(model):
    obs = observations(model.spaces.observation, 3)
    batch, single = (model.step(x, deterministic=True) for x in (obs, row(obs, 1)))
    for ours, theirs in zip(leaves_of(single), leaves_of(row(batch, 1)), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_predict_on_batch_equals_the_call_in_inference_mode(model):
    obs = observations(model.spaces.observation, 3)
    predicted, called = model.predict_on_batch(obs), model(obs, training=False)
    for ours, theirs in zip(leaves_of(predicted), leaves_of(called), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["nested", "torso", "sac"])
def test_dropout_and_batch_norm_rest_while_acting(model_named, name):
    model = model_named(name)
    obs, before = observations(model.spaces.observation, 5), model.get_weights()
    first, second = (model.action_value(obs, deterministic=True) for _ in range(2))
    np.testing.assert_equal(first, second)
    np.testing.assert_equal(model.get_weights(), before)
    first, second = (leaves_of(model(obs, training=True))[0] for _ in range(2))
    assert not np.allclose(first, second)


def test_action_value_is_the_network_worked_by_hand(model_named):
    model, obs = model_named("handwritten"), observations(VECTOR, 20)
    (normalizer,) = model.normalizers
    x = (obs - normalizer.mean.numpy()) / np.sqrt(normalizer.variance.numpy())
    (w, b), (w_pi, b_pi), (w_v, b_v) = (
        layer.get_weights() for layer in (model.hidden, model.logits, model.value)
    )
    features = np.maximum(x @ w + b, 0)
    model.value_scale.assign(3.0)
    action, value = model.action_value(obs, deterministic=True)
    np.testing.assert_array_equal(action, (features @ w_pi + b_pi).argmax(1) - 1)
    np.testing.assert_allclose(value, 3 * (features @ w_v + b_v)[:, 0], atol=1e-5)

    model.seed(0)
    step = model.step(np.repeat(obs[:1], 5000, 0))
    odds = np.exp(features[0] @ w_pi + b_pi)
    np.testing.assert_allclose(np.bincount(step.action + 1) / 5000, odds / odds.sum(), atol=0.03)
    np.testing.assert_allclose(np.exp(step.log_prob), odds[step.action + 1] / odds.sum(), 1e-4)


def test_the_seed_decides_the_draws(model_named):
    model, obs, draws = model_named("sde"), observations(VECTOR, 4), []
    for seed in (1, 1, 2):
        model.seed(seed)
        draws.append(model.action_value(obs)[0].tolist())
    assert draws[0] == draws[1] != draws[2]


def test_continuous_value_is_the_lowest_critic_at_the_policy(model_named):
    model, obs = model_named("sac"), observations(VECTOR, 6)
    action, value = model.action_value(obs, deterministic=True)
    np.testing.assert_allclose(action, 15 + 5 * np.tanh(model(obs)[0]), rtol=1e-5)
    q = model.q_values(obs, tf.constant(to_policy_scale(BOUNDED, action))).numpy()
    assert not np.allclose(q[0], q[1])
    np.testing.assert_allclose(value, q.min(0), atol=1e-5)


def test_key_order_changes_nothing():
    def build(keys):
        keras.utils.set_random_seed(0)
        inner = gym.Dict([(key, VECTOR) for key in keys])
        space = gym.Dict([(key, inner) for key in keys])
        return ActorCriticNetwork(Spaces(space, BOUNDED.action), hidden=(), shared_torso=True)

    obs = {outer: {"a": np.full(3, n), "b": np.full(3, -n / 2)} for n, outer in enumerate("ab", 1)}
    reverse = {outer: dict(reversed(obs[outer].items())) for outer in "ba"}
    model = build("ab")
    expected = model.action_value(obs, deterministic=True)
    np.testing.assert_equal(model.action_value(reverse, deterministic=True), expected)
    np.testing.assert_equal(build("ba").action_value(obs, deterministic=True), expected)
    assert model.action_value({"a": obs["b"], "b": obs["a"]}, deterministic=True)[1] != expected[1]


@pytest.mark.parametrize("name", ["torso", "quantiles"])
def test_a_masked_action_is_never_taken(model_named, name):
    model = model_named(name)
    if name == "quantiles":
        model.epsilon.assign(0.5)
    mask = np.arange(3) != np.arange(300)[:, None] % 3
    action, _ = model.action_value(observations(model.spaces.observation, 300), action_mask=mask)
    assert mask[np.arange(300), action + 1].all()
    assert set(action.tolist()) == {-1, 0, 1}


def test_masks_of_nested_actions_pick_each_part(model_named):
    model = model_named("nested")
    chosen = zip([2, 1, 0, 3, 0, 1, 0], model.spaces.mask_counts, strict=True)
    mask = tuple(np.eye(count, dtype=np.int8)[index] for index, count in chosen)
    obs = row(observations(model.spaces.observation, 1), 0)
    action, _ = model.action_value(obs, action_mask=mask)
    np.testing.assert_equal(action[:3], (1, [[1, -1], [8, 2]], [[1, 0]]))


def test_a_mask_in_the_observation_applies_by_itself():
    model = QNetwork(Spaces(gym.Dict(action_mask=gym.MultiBinary(3), x=VECTOR), CHOICE), hidden=())
    obs = {"action_mask": np.eye(3), "x": observations(VECTOR, 3)}
    action, value = model.action_value(obs, deterministic=True)
    assert action.tolist() == [-1, 0, 1]
    np.testing.assert_allclose(value, np.diag(model(obs)), atol=1e-6)
    with pytest.raises(UsageError, match="allows no action"):
        model.action_value({"action_mask": np.zeros(3), "x": np.zeros(3)})


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_memory_carries_over_until_an_episode_starts(model_named, name):
    model = model_named(name)
    obs = observations(model.spaces.observation, 2)
    first = model.step(obs, deterministic=True)
    second = model.step(obs, state=first.state, episode_start=[True, False], deterministic=True)
    assert second.value[0] == first.value[0]
    assert second.value[1] != first.value[1]
    with pytest.raises(UsageError, match=r"model\.step"):
        model.action_value(obs)
    with pytest.raises(UsageError, match="state must have shape"):
        model.step(obs, state=first.state[0])


def test_batch_sizes_and_epsilon_cause_no_new_trace():
    calls = []

    class Counting(QNetwork):
        def call(self, observation, training=False):
            calls.append(1)
            return super().call(observation, training)

    model = Counting(PLAIN, hidden=())
    model.action_value(np.zeros(3))
    traced = len(calls)
    for size in range(1, 40):
        model.epsilon.assign(1 / size)
        model.action_value(np.zeros((size, 3), [np.float32, np.float64, int][size % 3]))
    assert len(calls) == traced


@pytest.mark.parametrize(
    ("obs", "options", "message"),
    [
        (np.zeros(4), {}, r"\(3,\) for one observation or \(batch, 3\) for several, got \(4,\)"),
        (np.zeros((1, 1, 3)), {}, r"got \(1, 1, 3\)"),
        ([0, np.nan, 0], {}, "holds nan"),
        ([0, 1e300, 0], {}, r"holds 1e\+300"),
        ((np.zeros(3), {}), {}, "not an array of numbers"),
        (np.zeros(3), {"action_mask": [0, 0, 0]}, "allows no action"),
        (np.zeros((2, 3)), {"action_mask": np.ones((2, 4))}, r"shape \(2, 3\), got \(2, 4\)"),
    ],
)
def test_wrong_inputs_are_named(model_named, obs, options, message):
    with pytest.raises(UsageError, match=message):
        model_named("handwritten").action_value(obs, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inner": (np.array([0, 0]),)}, r"no entry \['inner'\]\[1\]\['bits'\]"),
        ({"scalar": np.zeros(3)}, "differ in their batch axes"),
        ({"dials": np.zeros((2, 2, 2))}, "observation_dials holds 0"),
        ({"image": np.full((2, 6, 5, 3), 0.5)}, "observation_image holds 0.5"),
        ({"image": np.full((2, 6, 5, 3), "a")}, "not an array of numbers"),
    ],
)
def test_wrong_parts_of_a_nested_observation_are_named(model_named, change, message):
    model = model_named("nested")
    with pytest.raises(UsageError, match=message):
        model.action_value(observations(model.spaces.observation, 2) | change)


def test_a_list_of_nested_observations_is_told_what_a_batch_is(model_named):
    model = model_named("nested")
    with pytest.raises(UsageError, match="not a list of dicts"):
        model.action_value([observations(model.spaces.observation, 1)])


def returning(base, outputs):
    return type("Mine", (base,), {"call": lambda self, observation: outputs(observation)})(PLAIN)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Handwritten(VECTOR), "env.spaces"),
        (lambda: QNetwork(BOUNDED), "needs discrete actions.*sac"),
        (lambda: ContinuousNetwork(Spaces(VECTOR, gym.Box(-np.inf, np.inf))), r"\[-inf\] to \[inf"),
        (lambda: ActorCriticNetwork(PLAIN, sde=True), "sde needs Box"),
        (lambda: ActorCriticNetwork(PLAIN, recurrent="rnn"), "lstm"),
        (lambda: QNetwork(PLAIN, torso="mlp"), "torso must be a Keras layer"),
        (lambda: QNetwork(Spaces(gym.Box(0, 1, (8, 8), bool), CHOICE), cnn="nature"), "needs 36"),
        (lambda: returning(ActorCriticModel, lambda x: x), r"must return \(logits, value\)"),
        (lambda: returning(ActorCriticModel, lambda x: (x[:, :2], x[:, 0])), r"\(batch, 3\)"),
        (lambda: returning(ActorCriticModel, lambda x: (x, x[:, :2])), "value must be"),
        (lambda: returning(QModel, lambda x: x[:, :2]), r"Q-values of shape \(batch, 3\)"),
    ],
)
def test_wrong_models_are_refused_in_one_line(build, message):
    with pytest.raises(UsageError, match=message) as caught:
        shake(build())
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["encoder", "embeddings", "policy_head", "seed"])
def test_a_layer_cannot_take_a_name_that_tfrl_needs(name):
    with pytest.raises(UsageError, match=f"self.{name}.*another name"):
        setattr(Handwritten(PLAIN), name, keras.layers.Dense(3))


def test_a_model_may_have_an_encode_method_of_its_own():
    class Doubling(QModel):
        def encode(self, features):
            return 2 * features

        def call(self, observation):
            return self.encode(observation)

    assert Doubling(PLAIN)(np.float32([[1, 2, 3]])).numpy().tolist() == [[2, 4, 6]]
