"""Collecting the next batch while the agent learns from this one."""

import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest

import tfrl

LENGTH = 16
SETTINGS = {"hidden": (4,), "batch_size": 4, "buffer_size": 200, "learning_starts": 0}
SETTINGS |= {"train_every": LENGTH, "gradient_steps": 1, "epsilon": 0.2, "final_epsilon": 0.2}
SETTINGS |= {"learning_rate": 0.1, "learning_rate_schedule": "constant"}
RUN = SETTINGS | {"progress": False, "eval_every": 0, "seed": 3}


class Walk(gym.Env):
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Discrete(3)

    def __init__(self):
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.float32(self.np_random.normal(size=2))
        return self.place, {}

    def step(self, action):
        self.steps += 1
        self.place = np.float32(self.place + self.np_random.normal(action - 1, size=2))
        reward = -float(abs(self.place[0]))
        return self.place, reward, False, self.steps % 5 == 0, {"distance": -reward}


def trainer_of(env=Walk, agent_class=tfrl.DQN, **settings):
    envs = tfrl.make_env(env)
    return tfrl.Trainer(agent_class(envs.spaces, seed=3, **SETTINGS | settings), envs)


@pytest.fixture(scope="module")
def whole():
    return tfrl.train("dqn", Walk, steps=6 * LENGTH, **RUN)


def test_it_equals_a_plain_loop_that_stays_one_batch_ahead(whole):
    plain = trainer_of(overlap=False)
    batch = plain.collect()
    for _ in range(6):
        ahead = plain.collect()
        plain.agent.train_on_batch(batch)
        batch = ahead
    np.testing.assert_equal(whole.agent.policy_state(), plain.agent.policy_state())
    # The batch that waits has not been reported.
    assert whole.episodes.steps.tolist() == list(range(5, 6 * LENGTH + 1, 5))
    np.testing.assert_equal(whole.episodes.returns, plain.episodes.returns[:19])

    without_lag = trainer_of(overlap=False)
    without_lag.train(updates=6)
    assert without_lag.episodes.returns.tolist() != whole.episodes.returns.tolist()


def test_a_resumed_run_learns_from_the_batch_that_waited(whole, tmp_path):
    tfrl.train("dqn", Walk, steps=3 * LENGTH, run_dir=tmp_path, **RUN)
    resumed = tfrl.train("dqn", Walk, steps=6 * LENGTH, run_dir=tmp_path, resume=True, **RUN)
    np.testing.assert_equal(resumed.agent.state_dict(), whole.agent.state_dict())
    for name in ("steps", "returns", "info"):
        np.testing.assert_equal(getattr(resumed.episodes, name), getattr(whole.episodes, name))


def test_the_environment_steps_in_this_thread_during_an_update():
    updating, stepped, threads = threading.Event(), threading.Event(), set()

    class Waiting(Walk):
        def step(self, action):
            threads.add(threading.current_thread())
            if self.steps == 2 * LENGTH:
                assert updating.wait(120)
                stepped.set()
            return super().step(action)

    class Slow(tfrl.DQN):
        def train_on_batch(self, batch):
            if self.updates == 1:
                updating.set()
                assert stepped.wait(120)
            return super().train_on_batch(batch)

    trainer_of(Waiting, Slow).train(updates=2)
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_the_update_beside_a_failing_simulator_is_saved(tmp_path, error):
    class Failing(Walk):
        def step(self, action):
            if self.steps == 3 * LENGTH + 1:
                raise error("no signal")
            return super().step(action)

    with pytest.raises(error, match="no signal"):
        tfrl.train("dqn", Failing, steps=6 * LENGTH, run_dir=tmp_path, **RUN)
    resumed = tfrl.train("dqn", Walk, steps=3 * LENGTH, run_dir=tmp_path, resume=True, **RUN)
    assert resumed.trainer.time_spent["updating"] > 0 and resumed.agent.updates == 3
    assert resumed.trainer.batch is None


def test_an_error_in_the_update_reaches_the_caller():
    class Failing(tfrl.DQN):
        def train_on_batch(self, batch):
            if self.updates == 2:
                raise ArithmeticError
            return super().train_on_batch(batch)

    trainer = trainer_of(agent_class=Failing)
    with pytest.raises(ArithmeticError):
        trainer.train(updates=4)
    assert trainer.activity == "updating"


@pytest.mark.parametrize("settings", [{"train_every": 15}, {"run_eagerly": True}])
def test_short_bursts_and_an_actor_on_live_weights_take_turns(settings):
    trainer = trainer_of(**settings)
    trainer.train(updates=2)
    assert trainer.env.get_attr("steps") == (trainer.agent.steps,)


ON_THE_SECOND_DEVICE = """
import tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import tfrl
with tf.device("/CPU:1"):
    env = tfrl.make_env("CartPole-v1")
    agent = tfrl.DQN(env.spaces, **{settings})
    tfrl.Trainer(agent, env).train(updates=3)
print(agent.updates)
"""


def test_the_update_stays_on_the_device_that_the_caller_chose():
    command = [sys.executable, "-c", ON_THE_SECOND_DEVICE.format(settings=SETTINGS)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["3"], done.stderr
