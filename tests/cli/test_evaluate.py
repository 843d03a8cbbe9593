import json
import shutil
import subprocess
import sys

import pytest

import tfrl
from tests.cli.commands import assert_short_error, call, users_environment
from tfrl.cli import evaluate, record
from tfrl.runs.directory import RunDirectory

LIMIT = {"max_episode_steps": 5}
TALKATIVE = """
import gymnasium

class Talkative(gymnasium.Wrapper):
    def step(self, action):
        print("chatter")
        return self.env.step(action)
"""


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate") / "run"
    settings = {"hidden": (4,), "num_envs": 1, "run_eagerly": True, "eval_episodes": 1}
    tfrl.train("a2c", "Pendulum-v1", steps=1, run_dir=folder, env_kwargs=LIMIT, **settings)
    return folder


def test_json_is_alone_on_standard_output_and_tensorflow_is_quiet(run_dir, tmp_path):
    (tmp_path / "mine.py").write_text(TALKATIVE)
    command = [sys.executable, "-m", "tfrl.cli.evaluate", run_dir, "--wrappers=mine:Talkative"]
    command += ["--episodes=3", "--seed=4", "--json"]
    done = subprocess.run(
        command, cwd=tmp_path, env=users_environment(), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "chatter\n" * 15)
    result, agent = json.loads(done.stdout), tfrl.load(run_dir)
    expected = tfrl.evaluate(agent, "Pendulum-v1", episodes=3, seed=4, env_kwargs=LIMIT).returns
    assert result["returns"] == pytest.approx(expected) and result["lengths"] == [5] * 3
    assert result["mean_return"] == pytest.approx(sum(expected) / 3)


@pytest.mark.parametrize(
    ("backend", "env", "kwargs", "length"),
    [
        ("graph", "tests.envs.graph_toys:Counter", {"ends_at": 2}, 2),
        # Gymnasium knows neither this id nor this argument.
        ("envpool", "Catch-v0", {"height": 4}, 3),
    ],
)
def test_a_run_is_scored_with_its_own_backend(backend, env, kwargs, length, tmp_path, capfd):
    settings = {"hidden": (4,), "num_envs": 1, "run_eagerly": True, "eval_every": 0}
    settings |= {"env_backend": backend, "env_kwargs": kwargs}
    tfrl.train("a2c", env, steps=1, run_dir=tmp_path, **settings)
    status, out, _ = call(evaluate, capfd, tmp_path, f"--env={env}", "--episodes=2", "--json")
    assert (status, json.loads(out)["lengths"]) == (0, [length] * 2)
    if backend == "graph":
        assert_short_error(call(record, capfd, tmp_path, f"--env={env}"), "cannot draw itself")


def test_given_env_kwargs_go_on_top_of_the_stored_ones(run_dir, capfd):
    def scored(env_kwargs):
        flags = [f"--env_kwargs={json.dumps(env_kwargs)}", "--max_steps=9", "--episodes=1"]
        return json.loads(call(evaluate, capfd, run_dir, *flags, "--json")[1])

    both = {"episodes": 1, "env_kwargs": LIMIT | {"g": 1.0}}
    expected = tfrl.evaluate(tfrl.load(run_dir), "Pendulum-v1", **both).mean
    assert scored({"g": 1.0})["mean_return"] == pytest.approx(expected)
    assert [scored(given)["lengths"] for given in ({"max_episode_steps": 7}, {})] == [[7], [9]]


def test_max_steps_cuts_episodes(run_dir, capfd):
    _, out, _ = call(evaluate, capfd, run_dir, "--max_steps=2", "--episodes=1", "--json")
    assert json.loads(out)["lengths"] == [2]


def test_which_picks_the_policy(run_dir, tmp_path, capfd):
    directory = RunDirectory(shutil.copytree(run_dir, tmp_path / "run"))
    weights = directory.load_policy("last", None)
    directory.save_policy("last", {name: weight + 1 for name, weight in weights.items()}, 9)
    original, best, last = (
        call(evaluate, capfd, folder, f"--which={which}", "--json")[1]
        for folder, which in ((run_dir, "last"), (directory.path, "best"), (directory.path, "last"))
    )
    assert original == best != last


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Expected a run directory"),
        ("RUN RUN", "got 2 arguments"),
        ("RUN/run.json", "is not a run"),
        ("RUN --episodes=0", "episodes"),
        ("RUN --seed=-1", "seed"),
        ("RUN --which=first", "best|last"),
        ("RUN --env=Pendulum-v9 --json", "Did you mean 'Pendulum-v1'"),
        ("RUN --env=CartPole-v1 --json", "observation space"),
        ("RUN --torso=absent:torso", "Cannot import the torso"),
    ],
)
def test_a_mistake_gets_a_short_error(run_dir, arguments, message, capfd):
    words = [word.replace("RUN", str(run_dir)) for word in arguments.split()]
    assert_short_error(call(evaluate, capfd, *words), message)


def test_a_newer_format_is_refused_by_name(tmp_path, capfd):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    assert_short_error(call(evaluate, capfd, tmp_path), "format version 99")
