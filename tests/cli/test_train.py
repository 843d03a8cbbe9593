import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.cli.commands import assert_short_error, call, users_environment
from tests.release.later_environments import Valves
from tests.training.logs import board, column, untimed
from tfrl.cli import evaluate, record, report, train
from tfrl.runs.archive import read_archive

TINY = ["--algo=a2c", "--num_envs=1", "--rollout_length=6", "--steps=6", "--run_eagerly"]
NEW = "--algo=a2c --env=CartPole-v1 --preset=none"
pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def test_flags_beat_the_flagfile_which_beats_the_preset(tmp_path, capfd):
    lines = ["# small", *TINY, "--env=CartPole-v1", "--gamma=0.5", "--hidden=4,3", "--seed=2"]
    (tmp_path / "flags").write_text("\n".join([*lines, '--env_kwargs={"max_episode_steps": 2}']))
    status, out, err = call(train, capfd, "--flagfile=flags", "--gamma=0.7", "--stop_at_return=2")
    (folder,) = (tmp_path / "runs").iterdir()
    stored = json.loads((folder / "run.json").read_text())
    names = ("gamma", "hidden", "num_envs", "learning_rate_schedule")
    assert [stored["settings"][name] for name in names] == [0.7, [4, 3], 1, "linear"]
    assert (status, stored["seed"], column(folder, "episodes", "length")) == (0, 2, [2, 2, 2])
    assert err.count("preset for CartPole-v1") == 1 and "the return reached 2" in out


def test_the_suggested_commands_work_for_a_run_with_the_users_code(capfd):
    own = "tests.api.own_code"
    code = [f"--env={own}:OwnCounter-v0", f"--wrappers={own}:doubled", f"--torso={own}:torso"]
    transforms = f"--transforms={own}:Unchanged"
    status, out, _ = call(train, capfd, *TINY, *code, transforms, "--run_dir=my run")
    assert status == 0
    lines = map(shlex.split, out.partition("Next:\n")[2].splitlines())
    suggested = {command: arguments for _, command, *arguments in lines}
    assert "Mean return 12.00" in call(evaluate, capfd, *suggested["evaluate"])[1]
    quick = ["--episodes=1", "--noise=", "--bias=", "--delay="]
    assert call(report, capfd, *suggested["report"], *quick)[1] == "Wrote my run/report.html\n"
    assert "--transforms=module:Unchanged" in Path("my run/report.html").read_text("utf-8")
    for missing in code:
        others, name = [flag for flag in code if flag != missing], missing.partition("=")[0]
        assert_short_error(call(evaluate, capfd, "my run", *others), name)
        resuming = ["--run_dir=my run", "--resume", transforms]
        assert_short_error(call(train, capfd, *resuming, *others), name)


def test_a_command_goes_on_with_a_run_whose_environment_is_a_class(capfd):
    settings = {"num_envs": 1, "run_eagerly": True, "eval_episodes": 1, "progress": False}
    whole = tfrl.train("a2c", Valves, steps=20, seed=0, **settings).agent
    tfrl.train("a2c", Valves, steps=10, seed=0, run_dir="run", **settings)
    assert_short_error(call(evaluate, capfd, "run"), "--env=module:Class")
    named = f"--env={Valves.__module__}:Valves"
    assert call(train, capfd, "--run_dir=run", "--resume", "--steps=20", named)[0] == 0
    assert_short_error(call(record, capfd, "run", named), "arguments. To record, tfrl adds")
    resumed = tfrl.load("run", which="last")
    for own, other in zip(resumed.model.get_weights(), whole.model.get_weights(), strict=True):
        np.testing.assert_array_equal(own, other)
    assert_short_error(call(evaluate, capfd, "run", f"{named}s"), "has no class of that name")


def test_a_run_from_a_log_alone_is_not_sent_to_an_environment(tmp_path, capfd):
    rows = [f"{number},{number % 2},{number % 3},0.5" for number in range(40)]
    (tmp_path / "log.csv").write_text("\n".join(["age,action,reward,propensity", *rows]))
    flags = ["--algo=cql", "--data=log.csv", "--updates=1", "--hidden=2", "--run_eagerly"]
    _, out, _ = call(train, capfd, *flags, "--run_dir=run")
    assert "Held-out score" in out and "tfrl ope" in out and "tfrl evaluate" not in out
    assert_short_error(call(evaluate, capfd, "run"), "learned from a log")


def test_a_users_module_is_heard_but_not_the_tensorflow_that_it_imports(tmp_path):
    (tmp_path / "mine.py").write_text("import sys, tensorflow; print('mine', file=sys.stderr)")
    command = [sys.executable, "-m", "tfrl", "train", "--algo=a2c", "--env=mine:Absent-v0"]
    done = subprocess.run(command, env=users_environment(), capture_output=True, text=True)
    assert [line[:6] for line in done.stderr.splitlines()] == ["mine", "error:"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "needs an algorithm and an environment"),
        ("ppo", "Flags are written --name=value"),
        ("--algo=PPO --env=CartPole-v1", "Did you mean 'ppo'"),
        ("--algo=td3 --env=CartPole-v1", "Discrete"),
        ("--algo=dqn --env=Pendulum-v1", "discrete actions"),
        ("--algo=ppo --env=absent:Thing-v0", "Cannot import"),
        ("--resume", "needs the run_dir"),
        ("--resume --run_dir=absent", "is not a run"),
        ("--flagfile=absent", "absent"),
        (f"{NEW} --steps", "steps"),
        (f"{NEW} --steps=0", "steps must be"),
        (f"{NEW} --steps=many", "must be a number"),
        (f"{NEW} --seed=-1", "seed must be"),
        (f"{NEW} --seed=one", "seed"),
        (f"{NEW} --gamma=2", "gamma must be at most 1"),
        (f"{NEW} --learning_rate=nan", "finite"),
        (f"{NEW} --hidden=4,x", "must be a number"),
        (f"{NEW} --buffer_size=9", "a2c has no setting 'buffer_size'"),
        (f"{NEW} --optimizer=adom", "adom"),
        (f"""{NEW} '--optimizer_kwargs={{"beta":1}}'""", "beta"),
        (f"{NEW} --preset=Cart", "no preset"),
        (f"{NEW} --env_kwargs=a=1", "JSON"),
        (f"""{NEW} '--env_kwargs={{"mass":1}}'""", "mass"),
        (f"{NEW} --wrappers=ClipAction", "wrapper ClipAction"),
        (f"{NEW} --model=absent:Model", "Cannot import the model"),
        (f"{NEW} --model=builtins:repr", "ActorCriticModel"),
        (f"{NEW} --init_from=absent", "is not a run"),
        (f"{NEW} --patience=2 --eval_every=0", "needs evaluations"),
        (f"{NEW} --time_budget=0", "above 0"),
    ],
)
def test_a_mistake_gets_a_short_error_and_leaves_no_run(arguments, message, capfd, tmp_path):
    assert_short_error(call(train, capfd, *shlex.split(arguments)), message)
    assert not list(tmp_path.iterdir())


def test_a_killed_run_resumes_with_no_other_flag(tmp_path, capfd):
    flags = [*NEW.split(), "--hidden=4", "--num_envs=2", "--rollout_length=8", "--steps=8000"]
    flags += ["--checkpoint_every=800", "--log_every=160", "--eval_episodes=2"]
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    command = [sys.executable, "-m", "tfrl", "train", "--run_dir=killed"]
    options = {"env": users_environment(), "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *flags], **options) as process:
        while process.poll() is None and not (killed / "last.npz").exists():
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert read_archive(killed / "last.npz")["step"] < 8000

    first, *progress = subprocess.run([*command, "--resume"], **options).stderr.splitlines()
    assert first.startswith("Resuming killed at step") and not first.endswith(" 0.")
    assert progress and all("/8,000 steps" in line for line in progress)
    assert call(train, capfd, *flags, "--run_dir=whole")[0] == 0
    for name in ("best.npz", "last.npz"):
        np.testing.assert_equal(read_archive(killed / name), read_archive(whole / name))
    for table in ("episodes", "evaluations", "metrics"):
        assert untimed(killed, table) == untimed(whole, table)
    shown, expected = (board(folder) for folder in (killed, whole))
    assert {tag: [step for step, _ in points] for tag, points in shown.items()} == {
        tag: [step for step, _ in points] for tag, points in expected.items()
    }


def test_an_atari_run_ends_without_a_report_of_leaks():
    flags = ["--env=ALE/Pong-v5", "--cnn=none", "--hidden=2", "--eval_every=0"]
    command = [sys.executable, "-m", "tfrl", "train", *TINY, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "leaked" not in done.stderr, done.stderr
