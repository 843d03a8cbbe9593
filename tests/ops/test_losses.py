"""Losses and statistics against their definitions, one sample at a time."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfrl.ops import losses
from tfrl.ops.moments import merge_moments

generators = st.integers(0, 10_000).map(np.random.default_rng)
limits = st.sampled_from([0.2, 1.0, 3.0])


def normal(rng, *shape):
    return rng.normal(0, 2, shape).astype(np.float32)


def gradient(function, point):
    point = tf.constant(point, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(point)
        value = function(point)
    return tape.gradient(value, point)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def huber(error, delta):
    return error**2 / 2 if abs(error) <= delta else delta * (abs(error) - delta / 2)


@given(generators)
def test_weighted_statistics_ignore_filler(rng):
    values, target = normal(rng, 2, 12)
    kept = rng.permutation(12) < rng.integers(2, 13)
    weight, real = np.float32(kept), values[kept]
    assert_close(losses.weighted_mean(values, weight), real.mean())
    assert_close(losses.weighted_variance(values, weight), real.var())
    assert_close(losses.standardize(values, weight)[kept], (real - real.mean()) / real.std())
    explained = 1 - (target - values)[kept].var() / target[kept].var()
    assert_close(losses.explained_variance(values, target, weight), explained)


def test_degenerate_statistics_stay_finite():
    values, same, ones = np.float32([[3, 5], [2, 2], [1, 1]])
    assert losses.weighted_mean(values, 0 * ones) == 0
    assert losses.standardize(values, np.float32([1, 0]))[0] == 3
    assert losses.standardize(same, ones).numpy().tolist() == [0, 0]
    assert losses.explained_variance(values, same, ones) == 0


@given(generators)
def test_policy_gradient_holds_the_advantage_constant(rng):
    log_prob, advantage = pair = normal(rng, 2, 8)
    assert_close(losses.policy_gradient_loss(log_prob, advantage), -log_prob * advantage)
    slopes = gradient(lambda x: losses.policy_gradient_loss(x[0], x[1]), pair)
    assert_close(slopes, [-advantage, np.zeros(8)])


@given(generators, st.sampled_from([0.1, 0.3]))
def test_clipped_surrogate(rng, clip):
    ratio, advantage = np.exp(normal(rng, 16) / 5), normal(rng, 16)
    used = np.where(advantage > 0, np.minimum(ratio, 1 + clip), np.maximum(ratio, 1 - clip))
    assert_close(losses.clipped_surrogate_loss(ratio, advantage, clip), -used * advantage)
    slopes = gradient(lambda r: losses.clipped_surrogate_loss(r, advantage, clip), ratio)
    assert_close(slopes, np.where(used == ratio, -advantage, 0))


@given(generators, limits)
def test_clipped_value_loss(rng, clip):
    columns = normal(rng, 3, 16)
    expected = [
        max((new - target) ** 2, (min(max(new, old - clip), old + clip) - target) ** 2)
        for new, old, target in columns.T
    ]
    assert_close(losses.clipped_value_loss(*columns, clip), expected)


@given(generators)
def test_approximate_kl_is_unbiased_and_never_negative(rng):
    old, new = rng.dirichlet(np.ones(5), 2)
    estimates = losses.approximate_kl(np.log(new / old)).numpy()
    assert (estimates >= 0).all()
    assert_close(old @ estimates, old @ np.log(old / new))


@given(generators, limits)
def test_td_losses_and_their_clipped_gradients(rng, clip):
    errors = np.float32([*normal(rng, 12), 0, clip, -1])
    assert_close(losses.huber(errors, clip), [huber(error, clip) for error in errors])
    assert_close(losses.td_loss(errors, "huber"), [huber(error, 1) for error in errors])
    assert_close(losses.td_loss(errors, "mse"), errors**2)
    clipped = np.clip(errors, -clip, clip)
    assert_close(gradient(lambda e: losses.td_loss(e, "mse", clip), errors), 2 * clipped)
    assert_close(gradient(lambda e: losses.td_loss(e, "huber", clip), errors), clipped.clip(-1, 1))


@given(generators, st.integers(1, 5), st.integers(1, 5), limits)
def test_quantile_loss(rng, count, samples, delta):
    quantiles, targets, expected = normal(rng, 3, count), normal(rng, 3, samples), np.zeros(3)
    for row, i, j in np.ndindex(3, count, samples):
        tau, error = (2 * i + 1) / (2 * count), targets[row, j] - quantiles[row, i]
        expected[row] += (tau if error >= 0 else 1 - tau) * huber(error, delta) / delta / samples
    assert_close(losses.quantile_loss(quantiles, targets, delta), expected)


def test_quantile_loss_is_flat_at_the_true_quantiles():
    targets = np.float32(np.arange(80) + 0.5)[None]
    slopes = gradient(lambda q: losses.quantile_loss(q, targets, 0.1), [[10, 30, 50, 70]])
    assert_close(slopes, np.zeros((1, 4)))


def acer_case(rng):
    """One state, with each of its four actions taken once."""
    probs, behaviour = rng.dirichlet(np.ones(4), 2).astype(np.float32)
    q = normal(rng, 4)
    return probs, behaviour, q, [np.tile(row, (4, 1)) for row in (probs, behaviour, q)]


@given(generators, limits)
def test_acer_terms_follow_the_paper(rng, clip):
    probs, behaviour, q, (pi, mu, all_q) = acer_case(rng)
    rho, value, target = probs / behaviour, probs @ q, normal(rng, 4)
    truncated, correction = losses.acer_coefficients(pi, mu, tf.range(4), all_q, target, clip)
    assert_close(truncated, np.diag([min(clip, rho[a]) * (target[a] - value) for a in range(4)]))
    expected = [probs[a] * max(0, (rho[a] - clip) / rho[a]) * (q[a] - value) for a in range(4)]
    assert_close(correction, [expected] * 4)


@given(generators, limits)
def test_acer_truncation_and_correction_sum_to_the_true_gradient(rng, clip):
    probs, behaviour, q, (pi, mu, all_q) = acer_case(rng)
    truncated, correction = losses.acer_coefficients(pi, mu, tf.range(4), all_q, q, clip)
    score = np.eye(4) - probs
    true = gradient(lambda logits: tf.reduce_sum(tf.nn.softmax(logits) * q), np.log(probs))
    assert_close(behaviour @ (truncated + correction).numpy() @ score, true)


@given(generators, st.sampled_from([0.0, 1000.0]))
def test_merged_moments_equal_those_of_all_samples(rng, offset):
    moments, seen = (tf.zeros(2), tf.ones(2), tf.constant(0.0)), []
    for share in (0, 1, 0.5, 0, 0.5):
        values, kept = normal(rng, 6, 2) + offset, rng.random(6) < share
        moments = merge_moments(*moments, values, np.float32(kept))
        seen.extend(values[kept].astype(float))
    assert_close(moments[0], np.mean(seen, 0))
    assert moments[1].numpy() == pytest.approx(np.var(seen, 0), rel=1e-3)
    assert moments[2] == len(seen)
