"""A user's layers learn in every algorithm as they do under Keras's own training."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfrl
from tests.agents.cases import INTERACTIVE, fitting
from tests.agents.probes import CHOICE, CONTROL, batch_of, eager_agent, flat
from tfrl.agents.on_policy import OnPolicyAgent
from tfrl.configs.agent import JointLossConfig

_ONE_STEP = {
    **{"optimizer": "sgd", "learning_rate": 0.01, "max_grad_norm": None, "epochs": 1},
    **{"rollout_length": 4, "batch_size": 4, "buffer_size": 8, "learning_starts": 0},
    **{"train_every": 4, "gradient_steps": 1, "replay_ratio": 0, "critic_epochs": 1},
    **{"normalize_observations": False, "normalize_rewards": False, "cg_steps": 2},
}
# TRPO's step has another length, so it has a test of its own.
ALGORITHMS = [*(name for name in INTERACTIVE if name != "trpo"), "bc", "cql", "td3_bc"]
STATES = np.float32([9, 10, 11, 10])


def spaces_for(algorithm):
    return CONTROL if algorithm in ("ddpg", "td3", "td3_bc", "sac", "crossq") else CHOICE


def agent_with(algorithm, torso, **settings):
    settings = fitting(algorithm, _ONE_STEP) | settings
    if algorithm == "bandit":
        settings["shrinkage"] = 0
    if algorithm == "gail":
        settings["demos"] = {
            "obs": STATES[:, None],
            "actions": [0, 1, 0, 1],
            "episode_starts": STATES == 9,
        }
    return eager_agent(algorithm, spaces_for(algorithm), torso=torso, **settings)


def update(agent, states=STATES, **fields):
    count = len(states)
    batch = batch_of(np.arange(count) % 2, agent.spaces, observation=states, **fields)
    if agent.extras:
        batch = batch.replace(extras={"probs": np.full((count, 1, 2), 0.5, np.float32)})
    if agent.model.state_size:
        batch = batch.replace(state=np.zeros((count, 1, agent.model.state_size), np.float32))
    return agent.train_on_batch(batch)


class Sidelined(layers.Layer):
    """Hides `inner` from the algorithm's loss, so that only its own losses can move it."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, inputs):
        return tf.stop_gradient(self.inner(inputs[:, :1])) * 0 + inputs[:, :1] / 10


class Penalized(layers.Dense):
    """A weight's regulariser, an activity regulariser, and a loss in training mode only."""

    def __init__(self, **_):
        first = keras.initializers.Constant(0.5)
        super().__init__(2, None, False, first, kernel_regularizer="l2", activity_regularizer="l2")

    def call(self, inputs, training=None):
        if training:
            self.add_loss(0.1 * tf.reduce_sum(self.kernel))
        return super().call(inputs)


def plain_step(states):
    """The kernel and the loss after one step of Keras on the layer's own losses."""
    model = keras.Sequential([Penalized()])
    model.compile(keras.optimizers.SGD(0.01), run_eagerly=True)
    loss = model.train_on_batch(states[:, None])
    return model.get_weights()[0], float(loss)


def torsos_of(agent):
    return [each for each in agent.model._flatten_layers() if isinstance(each, Sidelined)]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_layers_own_losses_move_them_as_in_keras_and_are_logged(algorithm):
    states = np.full(4, 3, np.float32)
    expected, loss = plain_step(states)
    agent = agent_with(algorithm, lambda: Sidelined(Penalized()))
    # CrossQ's critics take both observations in one training pass.
    metrics = update(agent, states, next_observation=states * (algorithm == "crossq"))
    torsos = torsos_of(agent)
    for torso in torsos:
        np.testing.assert_allclose(torso.inner.kernel, expected, rtol=1e-5)
    assert metrics["layer_loss"] == pytest.approx(len(torsos) * loss, rel=1e-5)


def test_they_count_in_a_compiled_recurrent_update_and_in_a_users_algorithm():
    class Own(OnPolicyAgent):
        config_class = dataclasses.make_dataclass(
            "Config", [], bases=(JointLossConfig,), frozen=True
        )

        def update(self, batch, knobs, seed):
            with tf.GradientTape() as tape:
                now = self.evaluate(batch)
                loss = tf.reduce_mean(tf.square(self.next_values(batch, now) - now.value))
                return {"grad_norm": self.optimizer.minimize(tape, loss, knobs)}

    settings = fitting("a2c", _ONE_STEP) | {"recurrent": "gru", "recurrent_size": 2}
    agent = Own(CHOICE, torso=lambda: Sidelined(Penalized()), shared_torso=True, **settings)
    expected, loss = plain_step(STATES)
    assert update(agent)["layer_loss"] == pytest.approx(loss, rel=1e-5)
    np.testing.assert_allclose(torsos_of(agent)[0].inner.kernel, expected, rtol=1e-5)


def test_they_count_where_an_algorithm_calls_the_model_only_inside_a_loop():
    class Looping(tfrl.A2C):
        def update(self, batch, knobs, seed):
            with tf.GradientTape() as tape:
                value = tf.function(lambda: self.evaluate(batch).value)()
                return {"grad_norm": self.optimizer.minimize(tape, 0 * value[0, 0], knobs)}

    settings = fitting("a2c", _ONE_STEP) | {"normalize_observations": False, "run_eagerly": True}
    agent = Looping(CHOICE, torso=lambda: Sidelined(Penalized()), shared_torso=True, **settings)
    assert update(agent)["layer_loss"] == pytest.approx(plain_step(STATES)[1], rel=1e-5)


@pytest.mark.parametrize("algorithm", ["trpo", "sac", "bc"])
def test_a_weight_that_only_an_added_loss_uses_is_trained(algorithm):
    class Auxiliary(layers.Layer):
        def build(self, shape):
            self.guess = self.add_weight((), "zeros")

        def call(self, inputs):
            self.add_loss(tf.square(self.guess - 1))
            return inputs

    agent = agent_with(algorithm, Auxiliary)
    update(agent)
    copies = [each for each in agent.model._flatten_layers() if isinstance(each, Auxiliary)]
    assert [float(each.guess.numpy()) for each in copies] == pytest.approx([0.02] * len(copies))


def test_trpo_descends_a_regulariser_and_keeps_a_constraint():
    def torso():
        first = keras.initializers.Constant([[0.5, 0.01]])
        penalty = keras.regularizers.L2(1000)
        options = {"kernel_regularizer": penalty, "kernel_constraint": "non_neg"}
        return layers.Dense(2, None, False, first, **options)

    agent = agent_with("trpo", torso, learning_rate=0.0, max_kl=0.05)
    metrics = update(agent)
    kernel = agent.model.torsos[0].custom.kernel.numpy()
    assert metrics["layer_loss"] == pytest.approx(2 * 1000 * 0.2501, rel=1e-4)
    assert kernel.min() >= 0 and kernel.max() < 0.5


@pytest.mark.parametrize("algorithm", ["ppo", "trpo", "acer", "dqn", "td3", "sac"])
def test_moving_statistics_move_once_for_each_gradient_step(algorithm):
    agent = agent_with(algorithm, lambda: Sidelined(layers.BatchNormalization(momentum=0.5)))
    update(agent, np.full(4, 10, np.float32))
    assert {float(torso.inner.moving_mean[0]) for torso in torsos_of(agent)} == {5.0}


def test_statistics_wait_for_the_end_of_ppos_update_and_ignore_filler_steps():
    settings = {"epochs": 3, "learning_rate": 0.0, "shared_torso": True, "run_eagerly": False}
    agent = agent_with("ppo", lambda: layers.BatchNormalization(momentum=0.5), **settings)
    agent.model.logits.kernel.assign([[0.1, -0.1]])
    states, plain = np.float32([10, 10, -500, 10]), layers.BatchNormalization(momentum=0.5)
    for _ in range(2):
        log_prob = np.log(agent.model.predict_probabilities(states[:, None])[:, 0] + 1e-30)
        metrics = update(agent, states, log_prob=log_prob, valid=states > 0)
        assert metrics["kl"] == pytest.approx(0, abs=1e-7)
        for _ in range(3):
            plain(np.full((4, 1), 10, np.float32), training=True)
        np.testing.assert_allclose(flat(agent.model.torsos[0].weights), flat(plain.weights), 1e-6)


def test_a_torso_that_has_another_shape_in_training_mode_is_refused():
    class Halved(layers.Layer):
        def call(self, inputs, training=None):
            return inputs if training else tf.tile(inputs, [1, 2])

    with pytest.raises(tfrl.UsageError, match=r"fails with training=True.*same shapes"):
        agent_with("dqn", Halved).prepare(1)


@pytest.fixture
def dtype_policy():
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16", "float64"])
@pytest.mark.parametrize("algorithm", ["ppo", "trpo", "dqn", "sac"])
def test_a_step_under_another_dtype_policy_is_close_to_that_in_float32(
    algorithm, policy, dtype_policy
):
    def make():
        scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.01), 256)
        return agent_with(algorithm, None, hidden=(4,), activation="tanh", optimizer=scaled)

    exact = make()
    dtype_policy(policy)
    agent = make()
    agent.model.set_weights(exact.model.get_weights())
    computes_in = {layer.compute_dtype for layer in agent.model._flatten_layers()}
    assert computes_in == {"float32", policy.removeprefix("mixed_")}
    start = flat(exact.model.trainable_weights)
    for each in (exact, agent):
        update(each, STATES - 10.5)
    expected, step = (flat(each.model.trainable_weights) - start for each in (exact, agent))
    assert np.linalg.norm(step - expected) < 0.1 * np.linalg.norm(expected)


def test_a_float16_overflow_skips_the_step_and_halves_the_scale(dtype_policy):
    dtype_policy("mixed_float16")
    agent = agent_with("a2c", None, hidden=(4,), run_eagerly=False)
    before, scales = flat(agent.model.trainable_weights), []
    while (flat(agent.model.trainable_weights) == before).all() and len(scales) < 15:
        agent.train_on_batch(batch_of([100.0], observation=[1.0], terminated=[1]))
        scales.append(float(agent.optimizer.state_dict()["loss_scale"]))
    assert 2 < len(scales) < 15
    assert scales == [2.0 ** (14 - n) for n in range(len(scales) - 1)] + scales[-2:-1]


def test_a_q_model_that_is_trained_on_targets_counts_its_layers_losses():
    model = eager_agent("dqn", torso=Sidelined(Penalized())).model
    model.compile(keras.optimizers.SGD(0.01))
    model.train_on_targets(STATES[:, None], [0, 1, 0, 1], np.zeros(4))
    np.testing.assert_allclose(model.torso.custom.inner.kernel, plain_step(STATES)[0], rtol=1e-5)
