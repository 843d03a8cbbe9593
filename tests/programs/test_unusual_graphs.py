"""Whatever a graph holds, a program and an actor give what the plain function gives."""

import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl.programs import products, program
from tfrl.programs.actor import FastActor
from tfrl.programs.program import Program


def in_a_loop(x):
    def body(wide, tall):
        return wide + 1, tall * 2

    return tf.while_loop(lambda *_: True, body, (tf.transpose(x), x[:, :40]), maximum_iterations=2)


def batch_normalized(x):
    ones = tf.ones(x.shape[1])
    y, mean, _ = tf.compat.v1.nn.fused_batch_norm(x[:, None, None], ones, ones)
    return y[:, 0, 0], mean[None]


@tf.custom_gradient
def with_own_gradient(x):
    return (x[:, :32], tf.transpose(x)), lambda left, right: tf.transpose(right)


# From a matrix [64, 48] to matrices of other shapes, most as the outputs of one operation.
OPERATIONS = {
    "qr": tf.linalg.qr,
    "full qr": lambda x: tf.linalg.qr(x, full_matrices=True),
    "svd": lambda x: tf.linalg.svd(x)[1:],
    "eigh": lambda x: tf.linalg.eigh(tf.linalg.diag(x[0]))[1:],
    "top_k": lambda x: tf.math.top_k(x, 33)[:1],
    "split": lambda x: tf.split(x, [3, 45], 1),
    "unstack": lambda x: tf.unstack(tf.reshape(x, [2, 32, 48])),
    "identity_n": lambda x: tf.identity_n([x[:32], tf.transpose(x), x[:, :2]]),
    "cross entropy": lambda x: tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=x, labels=x)[1:],
    "batch norm": batch_normalized,
    "loop": in_a_loop,
    "conditional": lambda x: tf.cond(x[0, 0] > 0, lambda: (x[:33], x), lambda: (x[31:], -x)),
    "function": tf.function(lambda x: (x[:, :5], tf.transpose(x), x), autograph=False),
    "custom gradient": with_own_gradient,
    "rows chosen by value": lambda x: [tf.boolean_mask(x, x[:, 0] > 0)],
}


def rounded(array):
    return array.astype(ml_dtypes.bfloat16).astype(np.float64)


@pytest.mark.parametrize("name", OPERATIONS)
def test_products_of_any_operations_outputs_are_rewritten_rightly(name, caplog):
    def with_products(x):
        results = []
        for m in OPERATIONS[name](x):
            results += [m, tf.matmul(m, m, transpose_a=True), tf.matmul(m, m, transpose_b=True)]
            results.append(tf.matmul(m, m[:, :3], transpose_a=True))
        return results

    x = np.random.default_rng(0).normal(size=(64, 48)).astype(np.float32)
    call = Program(with_products, [tf.TensorSpec(x.shape)], xla=True, bfloat16=True)
    outputs = [output.numpy() for output in call(x)]
    assert outputs and not caplog.text
    for m, *got in zip(*[iter(outputs)] * 4, strict=True):
        is_large = min(m.shape) >= products.MIN_BFLOAT16_SIDE and name != "rows chosen by value"
        factor = rounded(m) if is_large else m.astype(np.float64)
        expected = factor.T @ factor, factor @ factor.T, m.T @ m[:, :3]
        for ours, theirs in zip(got, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5 * np.abs(theirs).max())


def test_bfloat16_trains_a_torso_that_multiplies_by_the_r_of_a_qr(caplog):
    class Triangular(keras.Layer):
        def build(self, _):
            self.inner, self.kernel = keras.layers.Dense(32), self.add_weight((64, 32))

        def call(self, x):
            return tf.matmul(self.inner(x), tf.linalg.qr(self.kernel).r)

    env = tfrl.make_env("CartPole-v1", num_envs=8, seed=0)
    agent = tfrl.A2C(env.spaces, torso=Triangular, shared_torso=True, precision="bfloat16", seed=0)
    trainer = tfrl.Trainer(agent, env)
    (kernel,) = [weight for weight in agent.model.weights if weight.shape == (64, 32)]
    before = kernel.numpy()
    trainer.train(updates=2)
    assert np.isfinite(kernel).all() and (kernel.numpy() != before).any()
    assert "cannot rewrite" not in caplog.text


def raises(*_):
    raise KeyError("something new")


def breaks_the_graph(self, rows, depth):
    return self._reshaped(self._add("Cast:y", [self.left], SrcT=1, DstT=14), [7, 7])


@pytest.mark.parametrize("fault", [raises, breaks_the_graph, lambda *_: "nowhere:output:0"])
def test_a_rewrite_that_fails_leaves_the_plain_function(fault, monkeypatch, caplog):
    monkeypatch.setattr(products._Product, "in_bfloat16", fault)
    calls, x = tf.Variable(0.0), np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    call = Program(
        lambda x: [x @ x, calls.assign_add(1.0)], [tf.TensorSpec(x.shape)], xla=True, bfloat16=True
    )
    for count in (1, 2):
        product, counted = call(x)
        np.testing.assert_allclose(product, x @ x, atol=1e-4)
        assert counted == count
    assert caplog.text.count("runs as traced") == 1


@pytest.mark.parametrize("xla", [False, True])
def test_an_operation_whose_name_tensorflow_changes_in_the_definition_runs(xla):
    call = Program(lambda x: tf.add(x, 1.0, name="identity") * 2, [tf.TensorSpec([])], xla=xla)
    assert call(np.float32(2))[0] == 6


def test_a_wrong_input_is_an_error_and_no_reason_to_fall_back(caplog):
    call = Program(lambda i: tf.gather([5.0, 6.0], i), [tf.TensorSpec([], tf.int32)], is_small=True)
    with tf.device("CPU:0"), pytest.raises(tf.errors.InvalidArgumentError, match="not in"):
        call(np.int32(9))
    assert call(np.int32(1))[0] == 6 and not caplog.text


def test_each_kind_of_gpu_has_cache_entries_of_its_own(monkeypatch):
    keys, compiling = [], program.cache.compiling
    monkeypatch.setattr(program.cache, "compiling", lambda key: keys.append(key) or compiling(key))
    for details in [("A100", (8, 0)), ("H100", (9, 0)), ("H200", (9, 0)), ("A100", (8, 0))]:
        call = Program(tf.sin, [tf.TensorSpec([])], xla=True)
        gpu = dict(zip(("device_name", "compute_capability"), details, strict=True))
        with monkeypatch.context() as patch:
            patch.setattr(program, "_COMPILED", set())
            patch.setattr(tf.config, "get_visible_devices", lambda _, gpu=gpu: [gpu])
            patch.setattr(tf.config.experimental, "get_device_details", dict)
            call(np.float32(0))
    assert len(set(keys)) == 3 and keys[0] == keys[3]


def actor_of(operation, rows):
    dense = keras.layers.Dense(48, kernel_initializer=keras.initializers.GlorotUniform(0))
    dense.build(rows.shape)

    def function(x):
        # Squares, since a decomposition may choose either sign.
        return [tf.square(m) for m in operation(dense(x))]

    actor = FastActor(function, [rows])
    actor.build([dense])
    return actor, function, dense


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_actor_gives_the_plain_functions_results(name):
    example, other = np.random.default_rng(0).normal(size=(2, 64, 48)).astype(np.float32)
    actor, function, dense = actor_of(OPERATIONS[name], example)
    dense.kernel.assign(-dense.kernel)
    actor.sync()
    for ours, theirs in zip(actor.act([other]), function(tf.constant(other)), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-3, 1e-3)


def test_an_actor_follows_a_variable_that_is_no_weight(caplog):
    temperature, rows = tf.Variable(1.0, name="temperature"), np.ones((2, 3), np.float32)
    actor, _, _ = actor_of(lambda x: [x * temperature], rows)
    (before,) = actor.act([rows])
    temperature.assign(2.0)
    actor.sync()
    np.testing.assert_allclose(actor.act([rows])[0], 4 * before)
    assert "reads the variable temperature" in caplog.text
