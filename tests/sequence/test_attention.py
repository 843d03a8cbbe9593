import keras
import numpy as np
import pytest
import tensorflow as tf

from tfrl import UsageError
from tfrl.sequence import AttentionDecoder, Generator
from tfrl.text.attention import Gru

SOURCE = tf.constant([[4, 5, 6], [7, 0, 0]])
PREVIOUS = tf.constant([[1, 3, 4], [1, 5, 5]])


@pytest.fixture(scope="module")
def model():
    return AttentionDecoder(8, 6, hidden=5, embedding=3, dropout=0.5)


def test_gru_equals_the_keras_layer():
    generator = np.random.default_rng(0)
    inputs = tf.constant(generator.normal(size=(2, 4, 3)), tf.float32)
    ours, theirs = Gru(3, 5, seed=0), keras.layers.GRU(5, return_sequences=True)
    ours.bias.assign(generator.normal(size=ours.bias.shape))
    theirs.build(inputs.shape)
    theirs.set_weights(ours.get_weights())
    np.testing.assert_allclose(ours(inputs), theirs(inputs), atol=1e-5)


def test_steps_equal_the_unrolled_pass(model):
    state, expected = model.start(SOURCE), model((SOURCE, PREVIOUS))
    for time in range(3):
        step = model.step(PREVIOUS[:, time], state)
        np.testing.assert_allclose(step.logits, expected[:, time], atol=1e-5)
        state = step.state


def test_padding_changes_nothing(model):
    alone = model((SOURCE[1:, :1], PREVIOUS[1:]))
    np.testing.assert_allclose(alone, model((SOURCE, PREVIOUS))[1:], atol=1e-5)


def test_the_seed_fixes_the_weights(model):
    same, other = (AttentionDecoder(8, 6, hidden=5, embedding=3, seed=seed) for seed in (0, 1))
    assert np.array_equal(same((SOURCE, PREVIOUS)), model((SOURCE, PREVIOUS)))
    assert not np.allclose(other((SOURCE, PREVIOUS)), model((SOURCE, PREVIOUS)))


def test_a_subclass_whose_step_and_unroll_disagree_is_refused():
    class Sharper(AttentionDecoder):
        def step(self, token, state, training=False):
            step = super().step(token, state, training)
            return step._replace(logits=50 * step.logits)

    with pytest.raises(UsageError, match="different logits"):
        Generator(Sharper(8, 6, hidden=5), max_length=3).greedy(SOURCE)
