import json
import shlex
from pathlib import Path

import pytest

from tests.cli.commands import ENV, NEW, TINY, assert_short_error, call, run_here
from tfrl.cli import train, tune

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def test_a_study_resumes_and_train_takes_its_result(capfd):
    Path("space.toml").write_text(
        'optimizer = ["sgd"]\nhidden = [[3, 2]]\nmax_grad_norm = ["none"]'
    )
    flags = [
        *TINY,
        "--optimizer=adom",
        '--env_kwargs={\n"max_episode_steps": 2}',
        "--study_dir=a b",
    ]
    status, _, err = call(tune, capfd, *flags, "--space=space.toml", "--trials=1")
    assert status == 2 and "Trial 0: failed" in err and "adom" in err.splitlines()[-1]
    Path("space.toml").unlink()

    again = ["--study_dir=a b", "--resume", "--trials=2"]
    assert_short_error(call(tune, capfd, *flags), "already in use")
    assert_short_error(call(tune, capfd, *again), f"Hand it in with {ENV}")
    assert_short_error(call(tune, capfd, *again, ENV, "--steps=9"), "cannot change --steps")
    status, out, _ = call(tune, capfd, *again, ENV)
    assert status == 0 and "1 failed, 1 complete" in out and "trial 1, with 3." in out

    flagfile = shlex.split(out.splitlines()[-1])[2]
    assert call(train, capfd, flagfile, "--run_dir=run")[0] == 0
    stored = json.loads(Path("run/run.json").read_text())
    names = ("optimizer", "hidden", "max_grad_norm", "num_envs")
    assert [stored["settings"][name] for name in names] == ["sgd", [3, 2], None, 1]
    assert (stored["steps"], stored["run"]["env_kwargs"]) == (5, {"max_episode_steps": 2})


@pytest.mark.parametrize("opponent", ["random", "tests.multiagent.toy_games:perfect_nim"])
def test_the_best_flags_name_the_opponent_as_it_was_given(opponent, capfd):
    flags = [*TINY, "--env=tests.multiagent.toy_games:Nim", f"--opponent={opponent}"]
    assert call(tune, capfd, *flags, "--trials=1", "--study_dir=a")[0] == 0
    assert f"--opponent={opponent}" in Path("a/best.flags").read_text().splitlines()
    assert call(tune, capfd, *flags, "--study_dir=a", "--resume")[0] == 0


def test_a_long_study_is_shared_among_processes_of_bounded_life(capfd, monkeypatch):
    finished = []

    def run_locally(jobs, parallel):
        for end in run_here(jobs, parallel):
            finished.append(Path("a/study.journal").read_text().count('"outcome"'))
            yield end

    monkeypatch.setattr("tfrl.sweeps.jobs.run_locally", run_locally)
    monkeypatch.setattr("tfrl.sweeps.study.TRIALS_PER_PROCESS", 2)
    Path("space.toml").write_text("gamma = {low = 0.5, high = 1.0}")
    status, out, _ = call(tune, capfd, *TINY, "--space=space.toml", "--trials=5", "--study_dir=a")
    assert (status, finished) == (0, [2, 4, 5])
    assert out.startswith("5 of 5 trials: 5 complete")


@pytest.mark.parametrize(
    ("arguments", "space", "message"),
    [
        ("", None, "needs an algorithm and an environment"),
        ("--resume", None, "needs the study_dir"),
        ("--resume --study_dir=absent", None, "is not a study"),
        (f"{NEW} --trials=0", None, "trials must be at least 1"),
        (f"{NEW} --eval_every=0", None, "scored by their evaluations"),
        (f"{NEW} --fix=gama", None, "Did you mean 'gamma'"),
        (f"{NEW} --space=absent", None, "Cannot read"),
        (NEW, "gamma: 1", "not valid TOML"),
        (NEW, "", "is empty"),
        (NEW, "gama = [1]", "Did you mean 'gamma'"),
        (NEW, "gamma = [0.5, 2]", "gamma must be at most 1"),
        (NEW, "gamma = 0.5", "give a list of values or"),
        (NEW, "gamma = {low = 0.9, high = 0.5}", "low below high"),
        (NEW, "gamma = {low = 0, high = 1, log = true}", "above 0"),
        (NEW, "epochs = {low = 1.5, high = 3}", "whole number"),
        (NEW, "activation = {low = 0, high = 1}", "give a list of values;"),
    ],
)
def test_a_mistake_gets_a_short_error_and_leaves_no_study(arguments, space, message, capfd):
    if space is not None:
        Path("space.toml").write_text(space)
        arguments += " --space=space.toml"
    assert_short_error(call(tune, capfd, *arguments.split()), message)
    assert not Path("studies").exists()
