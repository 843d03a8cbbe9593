"""Every function of `ops` refuses shapes that would broadcast, and adds nothing to a graph."""

import importlib
import inspect
import pkgutil
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl import ops
from tfrl.ops import control, distributions, losses, moments, precision, returns, trust_region

STEPS, SAMPLES, ACTIONS = np.ones((4, 4), np.float32), np.ones(4, np.float32), np.ones(4, np.int32)
SEED = np.array([1, 2])
CHOICE, NORMAL = distributions.Categorical(STEPS), distributions.Gaussian(STEPS, SAMPLES)
# Valid arguments. The sizes are all equal, so that a wrong rank would broadcast.
CALLS = {
    losses.weighted_mean: (SAMPLES, SAMPLES),
    losses.weighted_variance: (SAMPLES, SAMPLES),
    losses.standardize: (SAMPLES, SAMPLES),
    losses.explained_variance: (SAMPLES, SAMPLES, SAMPLES),
    losses.policy_gradient_loss: (SAMPLES, SAMPLES),
    losses.clipped_surrogate_loss: (SAMPLES, SAMPLES, 0.2),
    losses.clipped_value_loss: (SAMPLES, SAMPLES, SAMPLES, 0.2),
    losses.huber: ([1.0, 2.0], 1.0),
    losses.td_loss: ([1.0, 2.0], "mse", 1.0),
    losses.quantile_loss: (STEPS, STEPS, 1.0),
    losses.acer_coefficients: (STEPS, STEPS, ACTIONS, STEPS, SAMPLES, 10.0),
    returns.discounted_backward: (STEPS, STEPS),
    returns.generalized_advantages: (*[STEPS] * 5, 0.9),
    returns.n_step_returns: (STEPS,) * 4,
    returns.lambda_returns: (*[STEPS] * 4, 0.9),
    returns.retrace_targets: (*[STEPS] * 6, 0.9),
    returns.vtrace: (*[STEPS] * 6, 0.9, 1.0, 1.0),
    trust_region.unflatten: (SAMPLES, [SAMPLES]),
    trust_region.hessian_vector_product: (lambda x: tf.reduce_sum(x**3), SAMPLES, SAMPLES),
    trust_region.conjugate_gradient: (lambda v: 2 * v, SAMPLES, 2),
    trust_region.line_search: (lambda fraction: (fraction, fraction), 0.5, 0.5, 3),
    trust_region.project_gradient: (STEPS, STEPS, 1.0),
    moments.merge_moments: (SAMPLES, SAMPLES, 1.0, STEPS, SAMPLES),
    distributions.apply_mask: (STEPS, STEPS > 0),
    distributions.select: (STEPS, ACTIONS),
    distributions.squashed_sample: (STEPS, STEPS, STEPS),
    CHOICE.sample: (STEPS / 2,),
    CHOICE.log_prob: (ACTIONS,),
    NORMAL.sample: (STEPS,),
    NORMAL.log_prob: (STEPS,),
    control.fold: (SEED, 1),
    control.repeat: (lambda index: {"index": index}, 2),
    control.minibatch_indices: (4, 2, SEED),
    control.open_uniform: ([3], SEED),
}
TAKE_ANY_SHAPE = {
    losses.approximate_kl,
    trust_region.flatten,
    control.dense_gradients,
    precision.difference,
}


def tensors(arguments):
    return [tf.constant(x) if isinstance(x, np.ndarray) else x for x in arguments]


def test_every_public_function_checks_its_shapes():
    for found in pkgutil.iter_modules(ops.__path__):
        if found.name == "shapes":
            continue
        module = importlib.import_module(f"tfrl.ops.{found.name}")
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__ and name[0] != "_":
                assert hasattr(function, "__wrapped__") or function in TAKE_ANY_SHAPE, name


@pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__qualname__)
def test_one_more_axis_on_any_argument_is_refused(function):
    arguments = CALLS[function]
    function(*tensors(arguments))
    for place, value in enumerate(arguments):
        if isinstance(value, np.ndarray | float | int):
            wrong = [*arguments[:place], np.asarray(value)[..., None], *arguments[place + 1 :]]
            name = list(inspect.signature(function).parameters)[place]
            with pytest.raises(tfrl.UsageError, match=rf"^{function.__qualname__} .*\b{name}\b"):
                function(*tensors(wrong))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: returns.n_step_returns(*map(tf.ones, ([5, 2], [5, 2, 1], [5, 2], [5, 2]))),
            "n_step_returns expects value_tp1 to have the shape [T, ...], where T is 5 and ... is "
            "[2] as in reward_t, but got [5, 2, 1].",
        ),
        (
            lambda: losses.standardize(tf.ones([5, 2]), weight=tf.ones([5, 1])),
            "standardize expects weight to have the shape [...], where ... is [5, 2] as in values, "
            "but got [5, 1].",
        ),
        (
            lambda: control.merge_leading(tf.ones(3)),
            "merge_leading expects tensor to have the shape [T, N, ...], but got [3].",
        ),
        (
            lambda: control.fold(tf.zeros(3, tf.int64), 1),
            "fold expects seed to have the shape [2], but got [3].",
        ),
    ],
)
def test_the_error_says_what_was_expected_and_what_came(call, message):
    with pytest.raises(tfrl.UsageError, match=f"^{re.escape(message)}$"):
        call()


def test_a_one_dimensional_action_needs_its_axis():
    policy = distributions.Gaussian(tf.zeros([5, 1]), tf.zeros(1))
    with pytest.raises(tfrl.UsageError, match=r"Gaussian.log_prob expects action .* got \[5\]"):
        policy.log_prob(tf.zeros(5))


def test_what_broadcasts_in_only_one_way_passes():
    one = tf.ones(3)
    assert returns.n_step_returns(one, 0 * one, 0.5, one).numpy().tolist() == [1.75, 1.5, 1]
    assert losses.weighted_mean(2.0, keras.Variable(one)) == 2
    per_sequence = losses.policy_gradient_loss(tf.ones([2, 2]), np.float32([[1], [2]]))
    assert per_sequence.numpy().tolist() == [[-1, -1], [-2, -2]]


def test_sizes_that_tracing_does_not_know_pass_and_known_ones_are_still_compared():
    def trace(*shapes):
        function = tf.function(losses.explained_variance, autograph=False)
        return function.get_concrete_function(*map(tf.TensorSpec, shapes))

    trace([None, 2], [3, None], None)
    for shapes in [([None], [None, 1], [None]), ([None], [3], [4])]:
        with pytest.raises(tfrl.UsageError, match="explained_variance expects"):
            trace(*shapes)


def test_the_check_adds_no_operation():
    def operations(function):
        specs = [tf.TensorSpec([None, 2])] * 2
        traced = tf.function(function, autograph=False).get_concrete_function(*specs)
        return [operation.type for operation in traced.graph.get_operations()]

    assert operations(losses.weighted_mean) == operations(losses.weighted_mean.__wrapped__)
