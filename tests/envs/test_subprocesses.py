import signal
import threading
import time
import uuid

import gymnasium
import numpy as np
import pytest

import tfrl
from tests.envs.toys import Counter, Doomed, Talkative, counted, play


class Meeting(Counter):
    """Its step ends only once `size` of them are in theirs."""

    def __init__(self, folder, size):
        super().__init__()
        self.folder, self.size = folder, size

    def step(self, action):
        (self.folder / uuid.uuid4().hex).touch()
        deadline = time.monotonic() + 120
        while len(list(self.folder.iterdir())) < self.size:
            assert time.monotonic() < deadline, "the others were not stepped meanwhile"
            time.sleep(0.01)
        return super().step(action)


def test_simulators_that_wait_are_stepped_at_once_on_one_core(monkeypatch, tmp_path):
    monkeypatch.setattr("tfrl.envs.subprocesses.usable_cores", lambda: 1)
    with tfrl.make_env(lambda: Meeting(tmp_path, 3), num_envs=3, env_backend="async") as envs:
        assert play(envs, 1) == [counted(1)] * 3


class Clock(gymnasium.Env):
    """Only the first of them starts with a value that needs float64."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.array([0.5 if seed else 2e9 + 1]), {}


def test_workers_that_choose_different_precisions_fill_the_same_arrays():
    with tfrl.make_env(Clock, num_envs=2, env_backend="async") as envs:
        assert envs.arrays.observation[0].tolist() == [[2e9 + 1], [0.5]]


@pytest.mark.parametrize("count", ["0", "many"])
def test_a_wrong_number_of_workers_is_named(monkeypatch, count):
    monkeypatch.setenv("TFRL_ENV_WORKERS", count)
    with pytest.raises(tfrl.UsageError, match="TFRL_ENV_WORKERS must be"):
        tfrl.make_env(Counter, env_backend="async")


def test_workers_step_as_this_process_does(monkeypatch):
    monkeypatch.setenv("TFRL_ENV_WORKERS", "2")
    local = tfrl.make_env("CartPole-v1", num_envs=3, seed=4)
    with tfrl.make_env("CartPole-v1", num_envs=3, seed=4, env_backend="async") as envs:
        assert play(envs, 25) == play(local, 25)
        envs.reset(9)
        local.reset(9)
        assert play(envs, 5) == play(local, 5)
    assert [worker.returncode for worker in envs._workers] == [0, 0]


def test_workers_start_after_tensorflow_without_it_and_may_print():
    import tensorflow as tf

    assert tf.function(tf.reduce_sum)(tf.ones(3)) == 3
    assert play(tfrl.make_env(Talkative), 1) == [[(1, 1, 1, False, False)]]
    with tfrl.make_env(lambda: Talkative(), env_backend="async") as envs:
        assert play(envs, 1) == [[(0, 1, 0, False, False)]]


@pytest.mark.parametrize(
    ("how", "message"),
    [("exit", "worker 0 died with exit code 7"), ("raise", r"sensor broke.*toys\.py:\d+")],
)
def test_a_failing_worker_is_named_and_none_is_left_running(how, message):
    envs = tfrl.make_env(lambda: Doomed(how), num_envs=2, env_backend="async")
    with pytest.raises(tfrl.EnvError, match=message):
        play(envs, 1)
    assert all(worker.poll() is not None for worker in envs._workers)
    with pytest.raises(tfrl.EnvError, match="closed"):
        play(envs, 1)


def test_a_worker_that_is_killed_between_steps_is_named():
    envs = tfrl.make_env(Counter, env_backend="async")
    envs._workers[0].kill()
    envs._workers[0].wait()
    with pytest.raises(tfrl.EnvError, match="died with exit code -9"):
        play(envs, 1)


def test_a_mistake_that_only_a_worker_can_find_is_named():
    with pytest.raises(tfrl.TfrlError, match="env_kwargs do not fit"):
        tfrl.make_env("CartPole-v1", env_kwargs={"mass": 1}, env_backend="async")


def test_an_environment_that_cannot_be_sent_points_to_the_other_backend():
    def env(lock=threading.Lock()):  # noqa: B008
        return Counter()

    with pytest.raises(tfrl.UsageError, match="env_backend='sync'"):
        tfrl.make_env(env, env_backend="async")


def test_workers_outlive_a_signal_to_every_process():
    with tfrl.make_env(Counter, num_envs=2, env_backend="async") as envs:
        for worker in envs._workers:
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                worker.send_signal(number)
        assert play(envs, 4) == [counted(4)] * 2
        assert envs.state_dict()["restart_reason"] is None


def test_a_worker_that_hangs_between_steps_does_not_block_a_save(monkeypatch):
    monkeypatch.setattr("tfrl.envs.subprocesses._SECONDS_TO_SAVE", 0.2)
    envs = tfrl.make_env(Counter, env_backend="async")
    envs._workers[0].send_signal(signal.SIGSTOP)
    assert "its workers gave no state" in envs.state_dict()["restart_reason"]
    assert envs._workers[0].poll() is not None


def test_a_hung_worker_can_be_interrupted_and_is_ended():
    envs = tfrl.make_env(Doomed("hang"), env_backend="async")
    main = threading.main_thread().ident
    threading.Timer(0.3, signal.pthread_kill, (main, signal.SIGUSR1)).start()
    earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        play(envs, 1)
    signal.signal(signal.SIGUSR1, earlier)
    assert envs._workers[0].poll() is not None
    assert envs.state_dict()["restart_reason"] == "its workers had ended"
