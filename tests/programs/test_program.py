"""Equal graphs share one program, and rewritten products compute what they did."""

import gc
import logging
import weakref

import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.probes import flat
from tfrl.programs import compiled, program
from tfrl.programs.program import Program

TINY = {"hidden": (4,), "num_envs": 2, "steps": 30, "progress": False, "preset": "none"}


def specs(*arrays):
    return [tf.TensorSpec(array.shape, array.dtype) for array in arrays]


def shared_name(run):
    collector = run.trainer.collector
    if collector.fuses():
        return collector.fused.program.name
    (update,) = run.agent.compiler._programs.values()
    return update.function.program.name


@pytest.mark.parametrize("xla", [False, True])
def test_a_shared_program_works_on_each_callers_own_variables(xla):
    def counter(variable, factor):
        def add(x):
            return tf.cond(x > 0, lambda: variable.assign_add(factor * x), lambda: x)

        return Program(add, [tf.TensorSpec([])], xla=xla)

    variables = [tf.Variable(10.0 * number, name=f"v{number}") for number in range(3)]
    first, second, other = map(counter, variables, (2.0, 2.0, 3.0))
    assert first.name == second.name != other.name
    for call in (first, second, other, second):
        call(np.float32(1))
    assert [variable.numpy() for variable in variables] == [2, 14, 23]


def test_functions_with_state_of_their_own_are_kept_apart():
    def drawing():
        return Program(lambda x: x + tf.random.uniform([], seed=1), [tf.TensorSpec([])])

    first = drawing()
    drawn = [first(np.float32(0))[0].numpy() for _ in range(2)]
    assert drawn[0] != drawn[1] and drawing()(np.float32(0))[0].numpy() == drawn[0]
    in_python = Program(lambda x: tf.numpy_function(np.exp2, [x], x.dtype), [tf.TensorSpec([])])
    assert in_python(np.float32(3))[0].numpy() == 8


@pytest.mark.parametrize("backend", ["sync", "graph"])
def test_agents_share_an_update_whatever_their_seed_and_rate(backend):
    def train(**settings):
        return tfrl.train("a2c", "CartPole-v1", env_backend=backend, **TINY, **settings)

    first, other = train(seed=1), train(seed=2, learning_rate=0.01)
    assert shared_name(first) == shared_name(other) != shared_name(train(gamma=0.5))
    assert (flat(first.agent.model.weights) != flat(other.agent.model.weights)).any()
    again = train(seed=1)
    np.testing.assert_array_equal(flat(again.agent.model.weights), flat(first.agent.model.weights))


def test_a_shared_program_keeps_no_agent_alive():
    run = tfrl.train("dqn", "CartPole-v1", gamma=0.123, learning_starts=0, **TINY)
    run.agent.model.action_value(np.zeros(4))
    held = [weakref.ref(run.agent.replay.variables[0]), weakref.ref(run.agent.model.weights[-1])]
    del run
    for _ in range(3):
        gc.collect()
    assert [reference() for reference in held] == [None, None]


def test_too_few_memory_maps_are_an_error_only_for_a_new_program(monkeypatch):
    def doubling(factor):
        return Program(lambda x: factor * x, [tf.TensorSpec([])], xla=True)

    doubling(2.5)(np.float32(1))
    monkeypatch.setattr(program, "free_memory_maps", lambda: 100)
    assert doubling(2.5)(np.float32(2))[0].numpy() == 5
    with pytest.raises(tfrl.TfrlError, match="too few memory maps.*new process"):
        doubling(3.5)(np.float32(1))


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("depth", [64, 70, 67])
def test_rewritten_products_equal_numpys(depth, bfloat16):
    rng = np.random.default_rng(0)
    x, wide, thin = (rng.normal(size=(depth, n)).astype(np.float32) for n in (40, 32, 3))

    def products(x, wide, thin):
        def in_a_loop(total):
            return [total + tf.matmul(x, wide, transpose_a=True)]

        (kernel,) = tf.while_loop(
            lambda _: True, in_a_loop, [tf.zeros([40, 32])], maximum_iterations=1
        )
        return kernel, tf.matmul(x, x, transpose_b=True), tf.matmul(x, thin, transpose_a=True)

    def rounded(array):
        return array.astype(ml_dtypes.bfloat16 if bfloat16 else np.float32).astype(np.float64)

    got = Program(products, specs(x, wide, thin), xla=True, bfloat16=bfloat16)(x, wide, thin)
    expected = rounded(x).T @ rounded(wide), rounded(x) @ rounded(x).T, x.T @ thin
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_bfloat16_rounds_a_users_layers_and_resumes_exactly(tmp_path):
    def torso():
        return keras.Sequential([keras.layers.Dense(32, "tanh"), keras.layers.Dense(32, "tanh")])

    def train(folder, steps, **settings):
        settings |= {"num_envs": 8, "schedule_steps": 160, "eval_every": 0, "torso": torso}
        options = {
            "run_dir": tmp_path / folder,
            "steps": steps,
            "progress": False,
            "preset": "none",
        }
        return tfrl.train("a2c", "CartPole-v1", **options, **settings).agent

    exact, whole = train("exact", 160), train("whole", 160, precision="bfloat16")
    assert {weight.dtype for weight in whole.model.weights} == {"float32"}
    assert 0 < np.median(np.abs(flat(whole.model.weights) - flat(exact.model.weights))) < 1e-3
    train("halves", 80, precision="bfloat16")
    np.testing.assert_equal(train("halves", 160, resume=True).state_dict(), whole.state_dict())


def test_bfloat16_is_refused_without_xla():
    with pytest.raises(tfrl.UsageError, match="precision=bfloat16.*run_eagerly"):
        tfrl.train("a2c", "CartPole-v1", precision="bfloat16", run_eagerly=True)
    agent = tfrl.A2C(tfrl.make_env("CartPole-v1").spaces, precision="bfloat16")
    agent.compiler.use_xla = False
    with pytest.raises(tfrl.UsageError, match="precision=bfloat16 needs XLA"):
        agent.compiler.compile(tf.abs)


def test_a_processor_without_bfloat16_is_named_once(monkeypatch, caplog):
    monkeypatch.setattr(compiled, "lacks_bfloat16", lambda: True)
    compiled._warn_of_slow_bfloat16.cache_clear()
    agent = tfrl.A2C(tfrl.make_env("CartPole-v1").spaces, precision="bfloat16")
    with caplog.at_level(logging.WARNING, "tfrl"):
        agent.compiler.compile(tf.abs), agent.compiler.compile(tf.exp)
    assert caplog.text.count("no bfloat16 instructions") == 1
