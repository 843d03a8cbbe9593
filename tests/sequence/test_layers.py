"""A decoder's layers and learning rates behave as they do in Keras, in every trainer."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.sequence.decoders import A, TableDecoder, random_logits
from tests.sequence.test_trainers import INPUTS, TARGETS
from tfrl.sequence import (
    ActorCriticTrainer,
    AttentionDecoder,
    EditDistance,
    LikelihoodTrainer,
    ReinforceTrainer,
)


def trainer_of(kind, decoder, **settings):
    reward = [] if kind is LikelihoodTrainer else [EditDistance()]
    return kind(decoder, *reward, **{"max_length": 1} | settings)


class Burdened(TableDecoder):
    """Its further layers change no output, so only their own losses can move them."""

    def __init__(self):
        super().__init__()
        self.norm = keras.layers.BatchNormalization(momentum=0.5)
        penalties = {"kernel_regularizer": "l2", "activity_regularizer": "l1"}
        self.dense = keras.layers.Dense(1, None, False, "ones", **penalties)

    def start(self, inputs, training=False):
        self.norm(tf.fill([tf.shape(inputs)[0], 1], 10.0), training=training)
        return super().start(inputs)

    def step(self, token, state, training=False):
        self.dense(tf.fill([tf.shape(token)[0], 1], 3.0))
        return super().step(token, state)


@pytest.mark.parametrize(
    ("kind", "steps"), [(LikelihoodTrainer, 3), (ReinforceTrainer, 1), (ActorCriticTrainer, 1)]
)
def test_layers_add_their_losses_at_each_step_and_move_their_statistics(kind, steps):
    warmup = {"critic_warmup": 0} if kind is ActorCriticTrainer else {}
    decoder = Burdened()
    trainer = trainer_of(kind, decoder, learning_rate=0.5, max_grad_norm=1e6, **warmup)
    trainer.optimizer = keras.optimizers.SGD()
    metrics = trainer.train_on_batch(INPUTS, TARGETS)
    # The loss is 0.01 w^2, and 0.01 |3 w| for each step.
    assert metrics["layer_loss"] == pytest.approx(0.01 + 0.03 * steps)
    assert decoder.dense.kernel.numpy().item() == pytest.approx(1 - 0.5 * (0.02 + 0.03 * steps))
    assert decoder.norm.moving_mean.numpy().item() == 5


@pytest.mark.parametrize(
    "rate", [keras.optimizers.schedules.ExponentialDecay(0.8, 1, 0.5), lambda step: 0.8 / 2**step]
)
def test_a_schedule_decides_the_steps_until_a_rate_is_assigned(rate):
    decoder = TableDecoder(random_logits(0))
    trainer = trainer_of(LikelihoodTrainer, decoder, learning_rate=rate, max_grad_norm=0.01)
    trainer.optimizer = keras.optimizers.SGD()
    for expected in (0.8, 0.4, 0.25, 0.25):
        before = decoder.logits()
        assert trainer.train_on_batch(INPUTS, TARGETS)["learning_rate"] == pytest.approx(expected)
        assert np.linalg.norm(decoder.logits() - before) == pytest.approx(0.01 * expected, rel=1e-3)
        if expected == 0.4:
            trainer.optimizer.learning_rate = 0.25


def test_the_stock_decoder_learns_the_same_under_a_mixed_policy():
    def loss():
        decoder = AttentionDecoder(4, 6, hidden=4, embedding=2)
        return trainer_of(LikelihoodTrainer, decoder).train_on_batch([[3, 3]], [[A]])["loss"]

    expected = loss()
    keras.config.set_dtype_policy("mixed_float16")
    try:
        assert loss() == expected
    finally:
        keras.config.set_dtype_policy("float32")
