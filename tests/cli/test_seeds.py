import json
import shlex
from pathlib import Path

import pytest

from tests.cli.commands import ENV, NEW, TINY, assert_short_error, call, run_here
from tests.training.logs import column
from tfrl.cli import train
from tfrl.cli.training import resume_command
from tfrl.runs.request import Request

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def test_a_failed_seed_loses_no_other_and_all_resume(capfd, monkeypatch):
    status, out, _ = call(train, capfd, *TINY, "--gamma=0.5", "--seeds=0,1", "--run_dir=a b")
    assert status == 1 and "Seed 0: 6\nSeed 1: failed. OSError: no licence for seed 1" in out

    again = shlex.split(out.splitlines()[-1].partition("tfrl train")[2])
    assert_short_error(call(train, capfd, *TINY, "--run_dir=a b"), "already in use")
    assert_short_error(call(train, capfd, *TINY, "--run_dir=a b", "--overwrite"), "Name the seeds")
    assert_short_error(call(train, capfd, *again[:-1]), f"Hand it in with {ENV}")
    assert_short_error(call(train, capfd, *again, "--gamma=0.9"), "resuming cannot change")
    Path("mended").touch()
    monkeypatch.setattr("tfrl.sweeps.jobs.run_locally", run_here)
    status, out, err = call(train, capfd, *again, "--steps=10")
    assert status == 0 and "2 of 2 seeds: interquartile mean 6," in out
    assert "seed-0 at step 5." in err and Path("a b/curves.png").exists()
    for seed in (0, 1):
        stored = json.loads(Path(f"a b/seed-{seed}/run.json").read_text())
        assert (stored["seed"], stored["settings"]["gamma"]) == (seed, 0.5)
        assert column(Path(f"a b/seed-{seed}"), "evaluations", "step") == [5, 10]


def test_the_command_that_resumes_hands_in_all_of_the_users_code():
    names = ("algo", "model", "torso", "transforms", "teacher", "env", "opponent", "policies")
    request = Request.of(**{name: f"mine:{name}" for name in names}, gamma=0.5)
    words = shlex.split(resume_command("train", "--run_dir=a b", request))
    assert words[:4] == ["tfrl", "train", "--run_dir=a b", "--resume"]
    assert sorted(words[4:]) == sorted(f"--{name}=mine:{name}" for name in names)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"algo": "ppo", "env": "CartPole-v1", "model": "os:abort"}, "imports nothing"),
        ({"algo": "os:abort"}, "imports nothing"),
        ({"algo": "ppo", "flagfile": "x"}, "damaged"),
        (3, "damaged"),
    ],
)
def test_a_stored_record_cannot_name_code(flags, message, capfd):
    Path("seeds.json").write_text(json.dumps({"seeds": [0], "flags": flags}))
    assert_short_error(call(train, capfd, "--run_dir=.", "--resume"), message)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{NEW} --seeds=", "distinct whole numbers"),
        (f"{NEW} --seeds=1,1", "distinct whole numbers"),
        (f"{NEW} --seeds=-1,0.5", "distinct whole numbers"),
        (f"{NEW} --seeds=0-4", "must be a number"),
        (f"{NEW} --seeds=0,1 --seed=2", "--seed or --seeds"),
        (f"{NEW} --seeds=0,1 --gamma=2", "gamma must be at most 1"),
        (f"{NEW} --parallel=2", "needs --seeds"),
        (f"{NEW} --ray_address=auto", "needs num_workers"),
        ("--seeds=0,1 --resume --run_dir=absent", "not started with --seeds"),
    ],
)
def test_a_mistake_gets_a_short_error_and_leaves_no_run(arguments, message, capfd, tmp_path):
    assert_short_error(call(train, capfd, *arguments.split()), message)
    assert not list(tmp_path.iterdir())
