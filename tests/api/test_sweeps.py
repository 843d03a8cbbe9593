"""Seeds, tuning and comparison from a script that brings its own code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.cli.commands import call
from tests.envs.toys import Counter
from tests.training.logs import column
from tfrl.analysis.runs import find_runs, group_seeds
from tfrl.cli import compare, evaluate, export, train
from tfrl.formats import FORMAT_VERSION

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
SMALL = {"steps": 6, "rollout_length": 6, "num_envs": 1, "eval_episodes": 1, "run_eagerly": True}
OWN_CODE = """
import gymnasium, keras, numpy as np, tfrl

PAY = {"value": 1.0}

class Paying(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}
    def step(self, action):
        return np.zeros(1, np.float32), PAY["value"], True, False, {}

class Marked(tfrl.A2C):
    def update(self, batch, knobs, seed):
        return super().update(batch, knobs, seed) | {"mark": 7.0}

def torso():
    return keras.layers.Dense(3)
"""
SCRIPT = f"""{OWN_CODE}
PAY["value"] = 2.5
own = {SMALL} | dict(torso=torso)
seeds = tfrl.train_seeds(Marked, Paying, seeds=[4], run_dir="seeds", **own)
space = dict(learning_rate=[0.5])
study = tfrl.tune(Marked, Paying, trials=2, study_dir="study", space=space, parallel=2, **own)
tfrl.train(Marked, Paying, steps=6, torso=torso, run_dir="best", **study.best_settings)
print(seeds.scores, seeds.iqm, [trial.score for trial in study.trials])
"""


def test_a_script_without_a_main_guard_sends_its_own_code_to_seeds_and_trials(tmp_path):
    Path("script.py").write_text(SCRIPT)
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    output = subprocess.check_output([sys.executable, "script.py"], env=variables, text=True)
    assert output == "{4: 2.5} 2.5 [2.5, 2.5]\n"
    assert column(tmp_path / "seeds" / "seed-4", "metrics", "mark") == [7]
    assert json.loads(Path("best/run.json").read_text())["settings"]["rollout_length"] == 6
    for record in ("seeds/seeds.json", "study/study.json"):
        assert json.loads(Path(record).read_text())["format_version"] == FORMAT_VERSION


def test_trials_run_on_ray():
    space = {"learning_rate": [0.5]}
    study = tfrl.tune("a2c", Counter, trials=2, space=space, ray_address="local", **SMALL)
    assert [(t.score, t.changes) for t in study.trials] == [(6, {}), (6, {"learning_rate": 0.5})]


def test_a_study_is_overwritten_whole_and_each_trial_starts_from_the_given_layer():
    import keras

    layer, firsts = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2)]), []

    class First(tfrl.Callback):
        def on_train_begin(self, trainer):
            firsts.append(layer.get_weights())

    own = {"space": {"learning_rate": [0.5]}, "study_dir": "a", "overwrite": True, **SMALL}
    own["normalize_observations"] = False
    for trials in (2, 1):
        study = tfrl.tune("a2c", Counter, trials=trials, torso=layer, callbacks=First(), **own)
        assert len(study.trials) == trials
    np.testing.assert_equal(firsts, firsts[:1] * 3)
    assert Path(".replaced/a-1/study.journal").exists()


def test_a_comparison_joins_seeds_and_names_the_settings_that_differ(capfd):
    for name, limit, seed in [("a", 2, 0), ("a", 2, 1), ("b", 3, 0)]:
        own = {"run_dir": f"{name}/{seed}", "seed": seed, "env_kwargs": {"limit": limit}}
        tfrl.train("a2c", Counter, progress=False, **own, **SMALL)
    rows = [(r.path, r.scores, r.interval, r.settings) for r in tfrl.compare(["a", "b"]).rows]
    assert rows == [
        ("b/0", [6], None, {"env_kwargs": {"limit": 3}}),
        ("a", [3, 3], (3, 3), {"env_kwargs": {"limit": 2}}),
    ]
    assert call(compare, capfd, "a", "b")[:2] == (0, f"{tfrl.compare(['a', 'b'])}\n")


def test_runs_on_different_logs_are_not_taken_for_seeds():
    for seed, rewards in enumerate(["0,1", "0,1", "1,1"]):
        lines = (f"{i},{i},{reward}\n" for i, reward in enumerate(rewards.split(",")))
        Path("log.csv").write_text("x,action,reward\n" + "".join(lines))
        own = {"updates": 1, "eval_every": 0, "run_eagerly": True, "progress": False}
        tfrl.train("dqn", data="log.csv", seed=seed, run_dir=f"runs/{seed}", **own)
    assert [len(group.runs) for group in group_seeds(find_runs("runs"))] == [2, 1]


def test_commands_take_an_algorithm_as_module_and_class(capfd, monkeypatch, tmp_path):
    Path("own_algorithm_module.py").write_text(OWN_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    algo, new = "--algo=own_algorithm_module:Marked", ["--env=CartPole-v1", "--run_eagerly"]
    assert call(train, capfd, algo, *new, "--steps=1", "--run_dir=a", "--eval_every=0")[0] == 0
    assert call(train, capfd, algo, "--run_dir=a", "--resume", "--steps=100")[0] == 0
    assert set(column(tmp_path / "a", "metrics", "mark")) == {7}
    status, _, error = call(evaluate, capfd, "a")
    assert status == 2 and "--algo=" in error
    assert call(evaluate, capfd, "a", algo, "--episodes=1", "--max_steps=2")[0] == 0
    assert call(export, capfd, "a", algo, "--out=export")[0] == 0
