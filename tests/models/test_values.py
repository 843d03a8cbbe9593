"""Critics that give a distribution over values, and layers whose weights have length 1."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.probes import CONTROL, batch_of, eager_agent
from tfrl.models.values import ATOMS, CategoricalValues


def best_logits(values, target):
    """The gradient of a cross-entropy is the distribution less its label, so it shows the label."""
    logits = tf.zeros([len(target), ATOMS])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = values.loss(logits, tf.constant(target, tf.float32))
    return np.log(np.maximum(1 / ATOMS - tape.gradient(loss, logits).numpy(), 1e-30))


def test_the_lowest_loss_is_at_the_target_also_between_atoms():
    values, target = CategoricalValues(), [-200, -3.3, 0, 0.01, 5, 117.5]
    np.testing.assert_allclose(values.mean(best_logits(values, target)), target, atol=2e-3)
    assert values.limit.numpy() == 250


@pytest.mark.parametrize("target", [-400, 240])
def test_the_range_grows_until_it_holds_the_targets(target):
    values = CategoricalValues()
    step = tf.function(lambda: values.loss(tf.zeros([1, ATOMS]), tf.fill([1], float(target))))
    for _ in range(1500):
        step()
    assert values.limit.numpy() == pytest.approx(abs(target) / 0.9, rel=1e-3)
    assert values.mean(best_logits(values, [target])).numpy() == pytest.approx(target, rel=1e-4)


class Own(tfrl.ContinuousModel):
    def __init__(self, spaces, width=None):
        super().__init__(spaces, categorical=True)
        self.policy, self.q = keras.layers.Dense(1), keras.layers.Dense(width or self.value_size)

    def call(self, observation):
        return self.policy(observation)

    def critics(self, observation, action, training):
        return [self.q(tf.concat([observation, action], -1))]


def test_a_users_categorical_critic_learns_a_value_under_another_algorithm(tmp_path):
    settings = {"learning_rate": 0.2, "learning_starts": 0, "batch_size": 4, "run_eagerly": False}
    agent = eager_agent("ddpg", CONTROL, model=Own, **settings)
    for _ in range(200):
        agent.train_on_batch(batch_of([37], CONTROL, terminated=[True]))
    agent.model.save(tmp_path / "own.keras")
    loaded = keras.saving.load_model(tmp_path / "own.keras", custom_objects={"Own": Own})
    assert loaded.predict_q(np.zeros(1), np.zeros(1)) == pytest.approx(37, abs=0.1)


def test_a_critic_of_another_width_is_refused():
    with pytest.raises(tfrl.UsageError, match=r"shape \(batch, 51\), got \[\(\d+, 1\)\]"):
        eager_agent("ddpg", CONTROL, model=lambda spaces: Own(spaces, 1))


def test_a_plain_critic_may_lose_its_static_shape():
    class Squeezed(Own):
        def __init__(self, spaces):
            tfrl.ContinuousModel.__init__(self, spaces)
            self.policy = keras.layers.Dense(1)

        def critics(self, observation, action, training):
            return [tf.squeeze(2 * action)]

    spec, action = tf.TensorSpec([None, 1]), np.float32([[0.5], [-1]])
    q_values = tf.function(Squeezed(CONTROL).q_values, input_signature=[spec, spec])
    np.testing.assert_array_equal(q_values(action, action), [[1, -2]])


def test_crossqs_hidden_units_have_weights_of_length_one_after_a_step():
    agent = eager_agent("crossq", CONTROL, hidden=(3, 4), learning_starts=0, batch_size=4)
    agent.train_on_batch(batch_of([1, 2], CONTROL, observation=[-1, 1], action=[0.5, 0]))
    torsos = [agent.model.torso, *agent.model.critic_torsos]
    kernels = [x.kernel.numpy() for torso in torsos for x in torso.stack if hasattr(x, "kernel")]
    lengths = np.concatenate([np.linalg.norm(kernel, axis=0) for kernel in kernels])
    np.testing.assert_allclose(lengths, np.ones(3 * 7), rtol=1e-4)
