"""Whatever ends a run, what it had learned is kept."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import tensorflow as tf
from tensorboard.compat.proto import event_pb2

import tfrl
from tests.api.test_runs import files
from tests.envs.toys import Counter
from tests.training.logs import column
from tests.training.scripted import At
from tfrl.runs import signals
from tfrl.runs.directory import RunDirectory

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
SMALL = {"hidden": (4,), "rollout_length": 6, "num_envs": 1, "eval_every": 0, "log_every": 6}
FAULT = {}


class Fragile(Counter):
    """Calls `FAULT["do"]` in its 28th step, the fourth of the fifth batch."""

    taken = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.taken += 1
        if self.taken == 28 and FAULT:
            reward = FAULT.pop("do")() or reward
        return observation, reward, *rest


def train(env=Fragile, run_dir="a", **options):
    own = SMALL | {"steps": 36, "run_eagerly": True, "progress": False}
    return tfrl.train("a2c", env, run_dir=run_dir, **own | options)


def resume(run_dir="a", env=Fragile, **options):
    return tfrl.train(env=env, run_dir=run_dir, resume=True, progress=False, **options)


def saved_steps(run_dir="a"):
    return [int(path.stem) for path in RunDirectory(run_dir).checkpoints.paths()]


@pytest.fixture(scope="module")
def after_four_updates():
    return train(run_dir=None, steps=24).agent.policy_state()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train(run_dir=tmp_path_factory.mktemp("finished")).run_dir


@pytest.fixture
def finished(original, in_an_empty_folder):
    """A copy of a finished run, as the folder `a`."""
    return shutil.copytree(original, Path("a"))


def hang():
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(600)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: np.nan, tfrl.EnvError),
        (hang, KeyboardInterrupt),
    ],
    ids=["raises", "nan", "hangs"],
)
def test_a_failing_environment_costs_no_update(after_four_updates, monkeypatch, fault, error):
    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.05)
    FAULT["do"] = fault
    with pytest.raises(error):
        train()
    assert saved_steps()[-1] == 24
    np.testing.assert_equal(tfrl.load("a", which="last").policy_state(), after_four_updates)
    assert resume().agent.updates == 6
    assert column(Path("a"), "metrics", "step") == [6, 12, 18, 24, 30, 36]


def test_checkpoints_also_come_by_time():
    train(checkpoint_seconds=1e-9, keep_checkpoints=9, steps=18)
    assert saved_steps() == [0, 6, 12, 18]


TALKATIVE = """
import tfrl.cli.main, tfrl.training.progress
tfrl.training.progress._SECONDS_PER_LINE = 0
tfrl.cli.main.main()
"""


def test_a_closed_output_pipe_saves_the_run():
    flags = ["--algo=a2c", "--env=tests.remote.toys:Picky-v0", "--steps=100000000", "--run_dir=a"]
    command = [sys.executable, "-c", TALKATIVE, "train", *flags, "--run_eagerly", "--eval_every=0"]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    process = subprocess.Popen(command, stderr=subprocess.PIPE, env=variables)
    next(line for line in process.stderr if b"steps" in line)
    process.stderr.close()
    assert process.wait(120) == 141 and saved_steps()[-1] > 0


class Steered(Counter):
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def step(self, action):
        assert np.isfinite(action).all()
        return super().step(action)


@pytest.mark.parametrize("env", [Counter, Steered])
def test_a_diverged_run_goes_on_with_the_learning_rate_that_it_advises(env):
    own = {"optimizer": "sgd", "max_grad_norm": None, "activation": "relu", "checkpoint_every": 6}
    with pytest.raises(tfrl.DivergedError, match="learning_rate"):
        train(env, learning_rate=1e30, normalize_observations=False, **own)
    run = resume(env=env, learning_rate=1e-3)
    assert run.agent.steps == 36
    assert all(np.abs(weight).max() < 10 for weight in run.agent.policy_state().values())
    (change,) = json.loads(Path("a/run.json").read_text())["changes"]
    assert change == {"step": 0, "setting": "learning_rate", "from": 1e30, "to": 1e-3}


def test_an_environment_that_changes_the_working_folder_does_not_split_the_run(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    FAULT["do"] = lambda: os.chdir("elsewhere")
    run = train()
    assert os.listdir() == [] and run.run_dir == tmp_path / "a"
    assert saved_steps(run.run_dir)[-1] == 36 and (run.run_dir / "curve.png").exists()


def test_a_folder_that_is_renamed_stops_the_run_which_resumes_there():
    with pytest.raises(tfrl.StorageError, match="moved"):
        train(callbacks=At(3, lambda: os.rename("a", "b")), checkpoint_every=12)
    assert os.listdir() == ["b"] and resume("b").agent.steps == 36


def test_a_run_that_is_resumed_with_fewer_steps_is_not_changed(finished, caplog):
    before = files(finished)
    resume(steps=6)
    assert files(finished) == before and "already made 36" in caplog.text


@pytest.mark.parametrize("damage", [lambda x: x[:-30], lambda x: x[:-30] + b"\0" * 30])
def test_rows_that_a_table_has_lost_are_named_and_episodes_come_back(finished, damage, caplog):
    for table in (Path("a/episodes.csv"), Path("a/metrics.csv")):
        table.write_bytes(damage(table.read_bytes()))
    resume(steps=42)
    assert column(Path("a"), "episodes", "step") == list(range(3, 43, 3))
    assert "episodes.csv has lost" in caplog.text


def test_tensorboard_keeps_the_distances_in_time_over_a_resume(finished):
    resume(steps=42)
    (file,) = Path("a/tensorboard").iterdir()
    events = [event_pb2.Event.FromString(x.numpy()) for x in tf.data.TFRecordDataset(str(file))]
    shown = [
        e.wall_time for e in events if any(v.tag == "train/entropy_loss" for v in e.summary.value)
    ]
    seconds = column(Path("a"), "metrics", "seconds")
    np.testing.assert_allclose(np.diff(shown), np.diff(seconds), atol=1e-5)


def test_a_large_replay_costs_only_the_steps_that_it_holds():
    class Wide(Counter):
        observation_space = gymnasium.spaces.Box(0, 1, (100,))
        action_space = gymnasium.spaces.Box(-1, 1, (1,))

        def observe(self):
            return np.ones(100, np.float32)

    before = psutil.Process().memory_info().rss
    own = {"run_dir": "a", "progress": False, "env": Wide}
    tfrl.train("sac", steps=100, hidden=(4,), eval_every=0, buffer_size=2_000_000, **own)
    run = tfrl.train(resume=True, steps=120, **own)
    assert run.agent.replay.nbytes > 1.6e9 and len(run.agent.replay) == 120
    assert psutil.Process().memory_info().rss - before < 6e8
    assert sum(map(len, files(Path("a")).values())) < 1e6


def test_two_threads_train_what_one_does_and_leave_the_output_open():
    def weights(seed):
        return train(Counter, None, seed=seed, steps=12, run_eagerly=False).agent.policy_state()

    stdout = sys.stdout
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(weights, [0, 1]))
    assert sys.stdout is stdout and not stdout.closed
    np.testing.assert_equal(together, [weights(0), weights(1)])


def test_a_tilde_is_the_home_folder_everywhere(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    train(run_dir="~/a", steps=6, callbacks=None)
    train(run_dir="~/b", steps=6, init_from="~/a")
    tfrl.plot("~/a", "~/a.png")
    assert tfrl.load("~/b").steps == 0 and len(tfrl.compare("~").rows) == 2
    assert os.listdir() == ["home"] and sorted(os.listdir("home")) == ["a", "a.png", "b"]


def test_a_run_dir_below_a_file_gets_a_short_error():
    Path("file").touch()
    with pytest.raises(tfrl.StorageError, match="file/a.*Not a directory"):
        train(run_dir="file/a")
