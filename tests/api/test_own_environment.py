"""A whole run trains and evaluates on exactly the task that it was given."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import tfrl
from benchmarks.wrappers import try_wrapper
from tests.envs.test_copies import moon_hopper
from tests.envs.test_state import Client, wander
from tests.envs.toys import Counter, Graded, Masked
from tests.training.scripted import At
from tfrl.envs.copies import dumps_for_worker
from tfrl.origins import origin_of

SMALL = {"hidden": (2,), "rollout_length": 3, "run_eagerly": True, "progress": False}
SMALL |= {"preset": "none", "eval_episodes": 1}


def train(env, **settings):
    return tfrl.train("a2c", env, **SMALL | settings)


def resume(env, run_dir, **settings):
    return tfrl.train(env=env, run_dir=run_dir, resume=True, progress=False, **settings)


def script(pay, ending="None"):
    """The globals of a script, whose class no other process could import."""
    names = {"__name__": "__main__", "Counter": Counter}
    exec(
        f"""
LEVEL = {{"value": 1}}
class Shop(Counter):
    def step(self, action):
        self.days = getattr(self, "days", 0) + 1
        observation, _, *rest = super().step(action)
        return observation, {ending} if self.days == 8 and "{ending}" != "None" else {pay}, *rest
""",
        names,
    )
    return names


def test_a_scripts_class_keeps_its_globals_in_training_and_evaluation(tmp_path):
    names = script("LEVEL['value']")
    promote = At(1, lambda: names["LEVEL"].update(value=2))
    run = train(names["Shop"](), steps=9, run_dir=tmp_path, checkpoint_every=3, callbacks=promote)
    assert run.episodes.returns.tolist() == [3, 6, 6] and run.trainer.last_score == 6


@pytest.mark.parametrize("backend", ["sync", "async"])
@pytest.mark.parametrize("ending", ["1 / 0", "float('nan')"])
def test_after_a_crash_the_mended_class_goes_on_from_the_last_update(
    ending, backend, tmp_path, caplog
):
    with pytest.raises((ZeroDivisionError, tfrl.EnvError)):
        broken = script(1, ending)["Shop"]
        train(broken, steps=12, num_envs=1, run_dir=tmp_path, eval_every=0, env_backend=backend)
    run = resume(script(5)["Shop"], tmp_path)
    assert run.episodes.returns.tolist() == [3, 3, 15, 15]
    assert "episodes restart, because its last rollout was cut short" in caplog.text


def test_the_instance_handed_to_a_resume_is_the_one_that_steps(tmp_path):
    train(Graded(), steps=3, run_dir=tmp_path)
    env = Graded()
    run = resume(env, tmp_path, steps=12, callbacks=At(2, lambda: setattr(env, "level", 7)))
    assert run.episodes.returns.tolist() == [2, 2, 2, 2, 14, 14] and env.episode == 7


def test_evaluation_and_other_processes_get_the_changes_to_an_instance():
    pytest.importorskip("mujoco")
    run = train(moon_hopper(), steps=3, eval_every=3)
    (model,) = run.trainer.eval_env.get_attr("model")
    assert model.opt.gravity[2] == -1.62 and model is not run.trainer.env.get_attr("model")[0]
    sent = pickle.loads(dumps_for_worker(moon_hopper(), "It", ""))
    np.testing.assert_equal(*(wander(tfrl.make_env(e), 20, 0) for e in (sent, moon_hopper())))


def test_an_outside_simulator_takes_only_the_runs_steps_and_is_never_shared(tmp_path):
    with pytest.raises(tfrl.UsageError, match="disturb each other.*eval_every=0"):
        train(Client(5), steps=60, run_dir=tmp_path)
    Client.simulator.clear()
    run = train(
        Client(5), steps=60, run_dir=tmp_path, eval_every=0, rollout_length=12, checkpoint_every=12
    )
    assert Client.simulator["steps"] == 60 and run.episodes.lengths.tolist() == [5] * 12


@pytest.mark.parametrize("given", ["instance", "vector", "made", "made, alone"])
def test_one_object_in_both_roles_cuts_no_training_episode(given, caplog):
    env = Masked("method", 5)
    if given == "vector":
        env = gymnasium.vector.SyncVectorEnv([lambda: Masked("info", 5)])
    env = tfrl.make_env(env) if "made" in given else env
    run = train(env, eval_env=None if "alone" in given else env, steps=12, eval_every=3)
    assert run.episodes.lengths.tolist() == [5, 5] and run.trainer.last_score == 15
    assert run.trainer.eval_env.spaces.masked and not caplog.messages


def test_one_object_that_has_no_copy_serves_both_roles_and_says_what_that_costs(caplog):
    env = Counter(5)
    env.lock = threading.Lock()
    assert train(env, eval_env=env, steps=9, eval_every=3).trainer.last_score == 15
    assert "training episodes restart" in caplog.text


@pytest.mark.parametrize(("name", "module"), [("Hopper-v5", "mujoco"), ("ALE/Pong-v5", "ale_py")])
def test_a_simulators_run_resumes_bit_for_bit(name, module, tmp_path, caplog):
    pytest.importorskip(module)
    options = {"steps": 60, "rollout_length": 15, "num_envs": 1, "eval_every": 0, "cnn": "none"}
    whole = train(name, **options)
    with pytest.raises(ZeroDivisionError):
        train(name, run_dir=tmp_path, callbacks=At(2, lambda: 1 / 0), **options)
    weights = resume(None, tmp_path).agent.model.get_weights()
    np.testing.assert_equal(weights, whole.agent.model.get_weights())
    assert "restart" not in caplog.text


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def test_wrapper_classes_numpy_numbers_and_paths_are_taken(tmp_path):
    def make(limit, source):
        assert isinstance(source, Path)
        return Counter(limit)

    given = {"env_kwargs": {"limit": np.int64(2), "source": tmp_path}, "wrappers": [Doubled]}
    train(make, steps=3, num_envs=1, run_dir=tmp_path, **given)
    run = resume(make, tmp_path, steps=6, wrappers=[Doubled])
    assert run.episodes.returns.tolist() == [6] * 3 and run.trainer.last_score == 6
    assert origin_of(run.agent)["wrappers"] == ["Doubled"]


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("FrameStackObservation", "works"),
        ("StickyAction", "works"),
        ("vector.DictInfoToList", "works"),
        ("vector.NormalizeObservation", "works, with a warning"),
    ],
)
def test_a_sample_of_gymnasiums_wrappers(name, outcome):
    assert try_wrapper(name).partition(":")[0] == outcome


JOB = """
import sys, time, tfrl
from tests.envs.toys import Counter

class Hanging(Counter):
    def step(self, action):
        if self.episode == 3:
            print("hanging", file=sys.stderr, flush=True)
            time.sleep(600)
        return super().step(action)

import tfrl.runs.signals
tfrl.runs.signals.GRACE_SECONDS = 0.2
tfrl.train("a2c", Hanging, steps=12, num_envs=1, env_backend="async", run_dir=sys.argv[1], **%r)
"""


def test_a_signal_to_a_whole_job_saves_it_even_while_a_worker_hangs(tmp_path, caplog):
    command = [sys.executable, "-c", JOB % (SMALL | {"eval_every": 0}), tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        assert "hanging\n" in job.stderr
        workers = psutil.Process(job.pid).children(recursive=True)
        for pid in (job.pid, *(worker.pid for worker in workers)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        assert "Saved at step 6" in job.stderr.read()
    assert job.returncode == 128 + signal.SIGTERM and not any(w.is_running() for w in workers)
    assert resume(Counter, tmp_path).episodes.steps.tolist() == [3, 6, 9, 12]
    assert "episodes restart" in caplog.text
