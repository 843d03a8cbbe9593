import contextlib
import os
import signal
import socket
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.envs.toys import Counter, Graded, Levels
from tests.remote.toys import Crashing
from tests.toy_envs import Recall
from tfrl.remote.cluster import ray_session
from tfrl.remote.collectors import remote_collector
from tfrl.remote.saved_policy import SavedRuntime, save_policy
from tfrl.runs.planning import new_plan
from tfrl.runs.request import Request
from tfrl.training.collector import EnvCollector, sampling_actor


def collector_of(agent, plan):
    return remote_collector(agent, plan.env, plan.run, plan.env_options())


def agent_and_plan(env, **settings):
    settings = {"hidden": (4,), "num_envs": 1, "num_workers": 1, "rollout_length": 2, **settings}
    plan = new_plan(
        Request.of(algo="a2c", env=env, seed=5, preset="none", **settings), is_stored=False
    )
    return tfrl.A2C(tfrl.make_env(env).spaces, seed=5, **plan.settings.to_dict()), plan


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Counter, {"num_workers": 2}, "2 workers cannot share 1 environments"),
        (Counter, {"run_eagerly": True}, "traced policy"),
        ("CartPole-v1", {"env_backend": "graph"}, "in-graph"),
        (tfrl.make_env(Counter), {}, "make their own environments"),
        (lambda lock=threading.Lock(): Counter(), {}, "cannot be sent"),  # noqa: B008
    ],
)
def test_what_workers_cannot_do_is_refused(env, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        collector_of(*agent_and_plan(env, **settings)).__enter__()


def test_an_address_without_a_cluster_is_refused():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(tfrl.UsageError, match="Cannot join"):
            ray_session(f"127.0.0.1:{deaf.getsockname()[1]}", 1).__enter__()
    with pytest.raises(tfrl.UsageError, match="host:port"):
        ray_session("head", 1).__enter__()


def test_a_saved_policy_acts_with_the_weights_that_it_is_given():
    agent, _ = agent_and_plan(Counter)
    actor = sampling_actor(agent, 2)
    runtime = SavedRuntime(save_policy(actor))
    for weight in agent.model.trainable_variables:
        weight.assign(np.random.default_rng(0).normal(size=weight.shape))
    runtime.set_weights(actor.weights())
    inputs = agent.model.example_inputs(2, masked=False, sample=True)
    inputs |= {"observation": np.float32([[1], [-2]]), "epsilon": np.zeros(2, np.float32)}
    expected = agent.model.serve({k: tf.constant(v) for k, v in inputs.items()}, False)
    for name, output in zip(actor.output_names, runtime(list(inputs.values())), strict=True):
        np.testing.assert_allclose(output, expected[name], atol=1e-6)


def test_workers_follow_a_variable_outside_the_model():
    gain = tf.Variable(1.0)

    class Scaled(keras.Layer):
        def call(self, x):
            return (x + 1) * gain

    actor = sampling_actor(tfrl.A2C(tfrl.make_env(Counter).spaces, torso=Scaled), 1)
    assert actor.program is None
    runtime = SavedRuntime(save_policy(actor))
    inputs = [np.full_like(array, 0.5) for array in actor._example]
    seen = []
    for value in (1, 50, 1):
        gain.assign(value)
        runtime.set_weights(actor.weights())
        seen.append(runtime(inputs)[-1])
        np.testing.assert_allclose(seen[-1], actor.act(inputs)[-1], atol=1e-6)
    assert abs(seen[1] - seen[0]) > 1e-3


def test_a_policy_that_calls_python_is_refused():
    class Outside(keras.Layer):
        def call(self, x):
            return tf.ensure_shape(tf.numpy_function(np.tanh, [x], tf.float32), x.shape)

    agent = tfrl.A2C(tfrl.make_env(Counter).spaces, torso=Outside, run_eagerly=True)
    with pytest.raises(tfrl.UsageError, match="calls Python"):
        save_policy(sampling_actor(agent, 1))


class TestOnRay:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def ray(cls):
        with ray_session(None, 2) as ray:
            yield ray

    @pytest.fixture(scope="class")
    @classmethod
    def remembering(cls, ray):
        """Dict observations, masks and a memory, on three environments over two workers."""
        options = {"num_envs": 3, "num_workers": 2, "rollout_length": 6, "recurrent": "gru"}
        agent, plan = agent_and_plan(Recall, recurrent_size=3, **options)
        with contextlib.ExitStack() as stack:
            collector = stack.enter_context(collector_of(agent, plan))
            first, episodes = collector.collect(), collector.take_episodes()
            with collector_of(agent, plan) as twin:
                np.testing.assert_equal(twin.collect().fields(), first.fields())
            yield agent, collector, first, episodes

    def test_columns_and_episodes_are_those_of_one_process(self, remembering):
        agent, _, first, episodes = remembering
        local = EnvCollector(agent, tfrl.make_env(Recall, num_envs=3)).collect()
        np.testing.assert_equal(first.observation, local.observation)
        assert episodes == [(10 + env, first.reward[3, env], 4) for env in range(3)]

    def test_workers_act_with_the_newest_weights_masks_and_memory(self, remembering):
        agent, collector, *_ = remembering
        for weight in agent.model.trainable_variables:
            weight.assign(np.random.default_rng(0).normal(size=weight.shape))
        batch = collector.collect()
        expected = agent.evaluate(batch.map(tf.constant)).log_prob
        np.testing.assert_allclose(batch.log_prob, expected, atol=1e-5)
        assert batch.state[0].any() and collector.metrics()["policy_lag"] == 0

    def test_step_info_comes_from_every_worker(self):
        options = {"num_envs": 2, "num_workers": 2, "rollout_length": 3}
        with collector_of(*agent_and_plan(Levels, step_info=["cost.total"], **options)) as workers:
            assert workers.collect().info["cost.total"].T.tolist() == [[1, 2, 1]] * 2

    def test_a_checkpoint_repeats_what_followed_it(self, remembering):
        _, collector, *_ = remembering
        collector.take_episodes()
        state = collector.state_dict()
        expected = collector.collect().fields(), collector.take_episodes()
        collector.load_state_dict(state)
        np.testing.assert_equal((collector.collect().fields(), collector.take_episodes()), expected)

    def test_a_run_resumes_with_another_number_of_workers(self, remembering, caplog):
        agent, collector, *_ = remembering
        state, local = (
            collector.state_dict(),
            EnvCollector(agent, tfrl.make_env(Recall, num_envs=3)),
        )
        local.load_state_dict(state)
        collector.load_state_dict(local.state_dict())
        for resumed in (local, collector):
            resumed.collect()
            assert resumed.take_episodes()[0][0] == state["steps"] + 10
        assert caplog.text.count("episodes restart") == 2

    def test_only_a_dead_workers_columns_start_anew(self, remembering):
        _, collector, *_ = remembering
        while collector.collect().done[-1].all():
            pass
        os.kill(collector.pool.ask_all("process_id")[1], signal.SIGKILL)
        assert collector.collect().observation["clock"][0, :, 0].tolist() == [0.5, 0.5, 0]
        assert collector.metrics()["worker_restarts"] == 1

    def test_what_was_set_outlives_a_worker_and_a_save_does_not_wait_for_the_dead(self, caplog):
        with collector_of(*agent_and_plan(Graded, num_envs=3, num_workers=2)) as collector:
            collector.envs.set_attr("level", [2, 3, 4])
            collector.envs.set_attr("grades", [{}, {"cost": 7}, {"is_success": True}])
            collector.collect()
            infos = [(4, 2, 2), (5, 2, 2, {"cost": 7}), (6, 2, 2, {"is_success": 1})]
            assert collector.take_episodes() == infos
            os.kill(collector.pool.ask_all("process_id")[1], signal.SIGKILL)
            state = collector.state_dict()
            assert collector.collect().reward[0].tolist() == [2, 3, 4]
            assert collector.metrics()["worker_restarts"] == 1
            collector.envs.set_attr("level", 9)
            collector.load_state_dict(state)
            assert collector.collect().reward[0].tolist() == [2, 3, 4]
        assert "episodes restart, because a worker did not answer" in caplog.text

    def test_an_environment_that_always_fails_ends_the_run_with_its_error(self):
        with collector_of(*agent_and_plan(Crashing)) as collector:
            for _ in range(3):
                assert collector.collect().reward[:, 0].tolist() == [1, 2]
            with pytest.raises(tfrl.EnvError, match="3 times.*simulator is gone.*toys.py"):
                collector.collect()
            assert "simulator is gone" in collector.state_dict()["restart_reason"]
