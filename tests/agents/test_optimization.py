"""Optimisers, schedules, clipping and the guard against gradients that are not finite."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.probes import batch_of, eager_agent, flat, trainable, zeroed
from tfrl.configs.algorithms import A2CConfig
from tfrl.optim.keras_optimizers import make_keras_optimizer
from tfrl.optim.optimizer import GradientGuard, Optimizer
from tfrl.optim.rates import Rates
from tfrl.optim.stepper import Stepper
from tfrl.optim.target import Target

OPTIMIZERS = {
    **{name: (name, {}) for name in ("adam", "adamw", "rmsprop", "sgd", "adagrad", "adadelta")},
    **{name: (name, {}) for name in ("adamax", "nadam", "adafactor", "lion", "lamb", "ftrl")},
    "sgd-momentum": ("sgd", {"momentum": 0.9}),
    "rmsprop-momentum": ("rmsprop", {"momentum": 0.9}),
    "adam-ema": ("adam", {"use_ema": True, "ema_overwrite_frequency": 2}),
    "adam-accumulating": ("adam", {"gradient_accumulation_steps": 2}),
}


def optimizer_for(config, weights, guard):
    stepper = Stepper(make_keras_optimizer(config), weights, Rates(config, {}), "learning_rate")
    return Optimizer(weights, [stepper], guard, "the loss", max_norm=config.max_grad_norm)


@pytest.mark.parametrize("why", ["not finite", "skipped"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_that_is_not_taken_moves_no_weight(name, why):
    kind, options = OPTIMIZERS[name]
    weight, guard = keras.Variable([1.0, -2.0], name="w"), GradientGuard()
    config = A2CConfig(optimizer=kind, optimizer_kwargs=options)
    optimizer = optimizer_for(config, {"weight": weight}, guard)

    def step(factor, skip=False):
        with tf.GradientTape() as tape:
            loss = factor * tf.reduce_sum(tf.square(weight))
        optimizer.minimize(tape, loss, {"learning_rate": tf.constant(0.1)}, skip)
        return weight.numpy()

    for _ in range(3):
        before = step(1.0)
    assert (np.abs(before) < [1, 2]).all()
    np.testing.assert_array_equal(step(1.0, True) if why == "skipped" else step(np.nan), before)
    assert (guard.culprit >= 0) == (why == "not finite")


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_small_and_large_weights_step_as_keras_steps_them(name):
    values = [np.random.default_rng(0).normal(size=n) for n in (3, (200, 100), (), (2, 2))]
    ours, theirs = ([keras.Variable(v, dtype="float32") for v in values] for _ in range(2))
    config = A2CConfig(optimizer=name, learning_rate=0.1, max_grad_norm=None)
    named = {str(index): weight for index, weight in enumerate(ours)}
    optimizer = optimizer_for(config, named, GradientGuard())
    reference, target = make_keras_optimizer(config), Target(named)
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = sum(tf.reduce_sum(tf.square(weight)) for weight in ours)
        norm = optimizer.minimize(tape, loss, {"learning_rate": tf.constant(0.1)})
        assert float(norm) == pytest.approx(2 * np.linalg.norm(flat(theirs)), rel=1e-4)
        reference.apply([2 * weight for weight in theirs], theirs)
    np.testing.assert_allclose(flat(ours), flat(theirs), atol=1e-5)
    target.follow(0.25)
    expected = 0.75 * np.concatenate(values, axis=None) + 0.25 * flat(ours)
    with target.active():
        np.testing.assert_allclose(flat(ours), expected, atol=1e-5)


def test_momentum_works_and_rests_in_compiled_code():
    settings = {"optimizer_kwargs": {"momentum": 0.5}, "max_grad_norm": None, "run_eagerly": False}
    agent = zeroed(eager_agent("a2c", optimizer="sgd", learning_rate=0.1, **settings))
    for _ in range(2):
        agent.train_on_batch(batch_of([1], terminated=[1]))
    assert agent.model.critic.bias.numpy() == pytest.approx(0.1 + (0.5 * 0.1 + 0.1 * 0.9))
    before = trainable(agent)
    with pytest.raises(tfrl.DivergedError):
        agent.train_on_batch(batch_of([1e30], terminated=[1]))
    np.testing.assert_array_equal(trainable(agent), before)


def test_the_error_names_the_weight_whose_gradient_is_not_finite():
    class Root(keras.layers.Layer):
        def build(self, shape):
            self.sound = self.add_weight((1,), "ones", name="sound")
            self.radicand = self.add_weight((1,), "zeros", name="radicand")

        def call(self, inputs):
            return inputs * self.sound + tf.sqrt(self.radicand)

    agent = eager_agent("a2c", torso=Root, shared_torso=True)
    before = trainable(agent)
    with pytest.raises(tfrl.DivergedError, match=r"the loss with respect to \S*radicand is not"):
        agent.train_on_batch(batch_of([1, 1]))
    np.testing.assert_array_equal(trainable(agent), before)
    assert agent.steps == 0


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [0.8, 0.8, 0.8, 0.8]),
        ("linear", [0.8, 0.8 - 0.7 / 3, 0.1 + 0.7 / 3, 0.1]),
        ("exponential", [0.8, 0.4, 0.2, 0.1]),
        ("step", [0.8, 0.4, 0.2, 0.1]),
        ("cosine", [0.8, 0.625, 0.275, 0.1]),
    ],
)
def test_a_clipped_sgd_step_is_as_long_as_the_schedule_says(schedule, rates):
    agent = eager_agent(
        "a2c",
        optimizer=keras.optimizers.SGD(0.8),
        learning_rate_schedule=schedule,
        final_learning_rate=0.1,
        schedule_steps=3,
        max_grad_norm=0.5,
    )
    for rate in rates:
        before = trainable(agent)
        metrics = agent.train_on_batch(batch_of([100], terminated=[1]))
        assert np.linalg.norm(trainable(agent) - before) == pytest.approx(0.5 * rate, rel=1e-5)
        assert metrics["learning_rate"] == pytest.approx(rate)
        assert metrics["grad_norm"] > 90


def test_a2c_takes_the_gradient_step_worked_by_hand():
    agent = zeroed(eager_agent("a2c", optimizer="sgd", learning_rate=0.1, max_grad_norm=None))
    metrics = agent.train_on_batch(batch_of([2], terminated=[1]))
    logits, value = agent.model(np.zeros((1, 1), np.float32))
    np.testing.assert_allclose(logits, [[0.1, -0.1]], rtol=1e-6)
    np.testing.assert_allclose(value, [[0.2]], rtol=1e-6)
    expected = {"policy_loss": 2 * np.log(2), "value_loss": 4, "grad_norm": np.sqrt(6)}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adan"}, "Unknown optimizer 'adan'. Did you mean 'adam'"),
        ({"optimizer_kwargs": {"momentun": 0.9}}, "optimizer_kwargs do not fit"),
    ],
)
def test_a_wrong_optimiser_is_named(settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        eager_agent("a2c", **settings).prepare(1)
